"""What a forecast is computed with: one model or a weighted mean of several, and an optional calibration."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from chronos_dist.distribution.calibration import Calibration
from chronos_dist.inference.prediction import PreparedBatch
from chronos_dist.models.sources import ModelSource
from chronos_dist.series.batch import Floats


@dataclass(frozen=True)
class EnsembleMember:
    source: ModelSource
    context: int
    log_transform: bool = False

    @property
    def name(self) -> str:
        """Identifies the member among all members of a run."""
        suffix = " log" if self.log_transform else ""
        return f"{self.source.name} context {self.context}{suffix}"


@dataclass(frozen=True)
class Ensemble:
    name: str
    members: tuple[EnsembleMember, ...]
    weights: Floats | None = None  # [segment, member]; None for equal weights
    calibration: Calibration | None = None

    @classmethod
    def from_member(cls, member: EnsembleMember) -> "Ensemble":
        return cls(member.source.name, (member,))

    @classmethod
    def from_analog_models(cls, *sources: ModelSource) -> "Ensemble":
        """Returns the unweighted mean of models that forecast from analogs. Their context is not limited."""
        name = " + ".join(source.name for source in sources)
        return cls(name, tuple(EnsembleMember(source, context=0) for source in sources))

    def get_weights(self, prepared: PreparedBatch) -> Floats:
        """Returns the weights as [member, series, target]."""
        member_count = len(self.members)
        if self.weights is None:
            return np.full((member_count, len(prepared.batch), prepared.batch.target_count), 1 / member_count)
        return np.moveaxis(self.weights[prepared.segments.index], -1, 0)


def list_distinct_members(ensembles: Iterable[Ensemble]) -> list[EnsembleMember]:
    members = {}
    for ensemble in ensembles:
        for member in ensemble.members:
            members[member.name] = member
    return list(members.values())
