"""The settings that choose models: the job's model, the candidates of `auto`, and the models of a backtest."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from chronos_dist.config.field_types import Count, Text
from chronos_dist.errors import InputError
from chronos_dist.limits import MAX_CANDIDATES, MAX_WINDOWS
from chronos_dist.models.checkpoint import DEFAULT_MODEL
from chronos_dist.models.protocol import Precision, Sampling

AUTO = "auto"
SMALL_MODEL = "amazon/chronos-bolt-tiny"


def _expand_model_names(entries: Any) -> Any:
    """Expands a model name, or each name in a list, to a section with that `name`."""
    if isinstance(entries, str | Path):
        entries = [entries]
    if not isinstance(entries, list | tuple):
        return entries
    return [{"name": entry} if isinstance(entry, str | Path) else entry for entry in entries]


@dataclass(frozen=True)
class Candidate:
    """A candidate of `auto`. A setting that is None is inherited from the job's `model`."""

    name: Text
    context: Count | None = None
    transform: Literal["none", "log"] | None = None

    def __str__(self) -> str:
        parts = [self.name]
        if self.context:
            parts.append(f"context {self.context}")
        if self.transform:
            parts.append("log" if self.transform == "log" else "untransformed")
        return " ".join(parts)


@dataclass(frozen=True)
class BacktestModel(Candidate):
    """An entry of `backtest.models`."""

    calibrate: bool | None = None

    def __str__(self) -> str:
        label = super().__str__()
        if self.calibrate is None:
            return label
        return f"{label} calibrated" if self.calibrate else f"{label} uncalibrated"


DEFAULT_CANDIDATES = (
    Candidate(DEFAULT_MODEL),
    Candidate(DEFAULT_MODEL, transform="log"),
    Candidate(SMALL_MODEL),
    Candidate(SMALL_MODEL, context=128),
    Candidate("seasonal-naive"),
)


@dataclass(frozen=True)
class ModelSettings(Sampling):
    name: Text = DEFAULT_MODEL
    context: Count | None = None
    precision: Precision = "auto"
    transform: Literal["none", "log"] = "none"
    calibrate: bool = False
    candidates: Annotated[tuple[Candidate, ...], BeforeValidator(_expand_model_names)] = DEFAULT_CANDIDATES

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [candidate.name for candidate in self.candidates]
        if not 2 <= len(names) <= MAX_CANDIDATES or AUTO in names:
            raise InputError(f"candidates must list 2 to {MAX_CANDIDATES} models, other than auto")

    @property
    def requires_fit(self) -> bool:
        """Whether a backtest must fit ensemble weights or a calibration before this model can forecast."""
        return self.name == AUTO or self.calibrate

    def apply_candidate(self, candidate: Candidate) -> ModelSettings:
        """Returns a copy with the settings that `candidate` specifies."""
        overrides = {name: value for name, value in vars(candidate).items() if value is not None}
        return replace(self, **overrides)


@dataclass(frozen=True)
class BacktestSettings:
    windows: Annotated[int, Field(ge=1, le=MAX_WINDOWS)] = 3
    fit_windows: Annotated[int, Field(ge=1, le=MAX_WINDOWS)] = 3  # earlier windows, for fitting only
    season: Count | None = None
    launches: Annotated[int, Field(ge=1, le=10_000)] = 500  # how many recent launches are scored
    models: Annotated[tuple[BacktestModel, ...], BeforeValidator(_expand_model_names)] = ()
