"""Resolves a model name to a baseline or a checkpoint."""

from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.models.checkpoint import (
    DEFAULT_CONTEXT_LENGTH,
    Checkpoint,
    find_checkpoint,
    find_stored_checkpoint,
    is_local_directory,
)
from chronos_dist.storage.location import Location

# The cost of one period of history, as the number of network operations that take the same time.
NAIVE_COSTS = {"naive": 1e3, "seasonal-naive": 1e3}
STATISTICAL_COSTS = {"auto-ets": 2e7, "auto-arima": 4e7, "auto-theta": 1e7, "croston": 2e5}
BASELINE_COSTS = NAIVE_COSTS | STATISTICAL_COSTS
FALLBACK_MODEL = "seasonal-naive"


@dataclass(frozen=True)
class Baseline:
    """Identifies a model without weights. Its members mirror those of `Checkpoint`."""

    name: str
    revision: str
    native_level_count = 25
    supports_covariates = False
    requires_examples = False
    learned_until = None

    def resolve_context_length(self, requested_length: int | None) -> int:
        return requested_length or DEFAULT_CONTEXT_LENGTH

    def estimate_operations(self, context_length: int, variate_count: int, horizon: int, sample_count: int) -> float:
        return BASELINE_COSTS.get(self.name, 0) * context_length


ANALOG_BASELINE = Baseline("analogs", "")  # requires `Batch.examples`, so it is not a valid model.name
ModelSource = Baseline | Checkpoint


def find_model(name: str, revision: str | None = None) -> ModelSource:
    """Resolves a baseline name, URI, directory or hub id. `revision` selects a commit of a hub model."""
    if name in NAIVE_COSTS:
        return Baseline(name, "")
    if name in STATISTICAL_COSTS:
        try:
            return Baseline(name, f"statsforecast {version('statsforecast')}")
        except PackageNotFoundError:
            raise InputError(f"model '{name}' needs statsforecast: pip install 'chronos-dist[stats]'") from None
    if "://" in name:
        location = Location.parse(name)
        return find_stored_checkpoint(str(location), location)
    if "/" not in name and not is_local_directory(name):
        raise InputError(
            f"model '{name}' is not a directory, hub id or baseline. {format_suggestion(name, BASELINE_COSTS)}"
        )
    return find_checkpoint(name, revision)
