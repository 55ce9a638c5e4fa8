"""Splits a prepared batch into the inputs of each ensemble member."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember, list_distinct_members
from chronos_dist.inference.prediction import PreparedBatch
from chronos_dist.models.sources import ModelSource
from chronos_dist.series.batch import Batch, Bools, Floats, Ints

MAX_INPUT_CELLS = 2**17  # series x steps; bounds the temporary arrays of post-processing at up to 100 native levels
MAX_LOG_GROWTH = 10  # times the largest observed value; a wide interval in log space would invert to millions of times


@dataclass(frozen=True)
class ModelInput:
    source: ModelSource
    batch: Batch
    horizon: int
    row_indices: Ints  # in the prepared batch
    log_limit: Floats | None  # [series, target]: the bound on a forecast in log space; None without the log transform


@dataclass(frozen=True)
class ModelOutput:
    forecast: RawForecast
    row_indices: Ints
    log_limit: Floats | None


type InputsByMember = dict[str, list[ModelInput]]
type OutputsByMember = dict[str, list[ModelOutput]]


def build_model_inputs(
    prepared: PreparedBatch, ensembles: Sequence[Ensemble], include_zero_weights: bool = False
) -> InputsByMember:
    """A member gets only the series for which it has weight, unless `include_zero_weights` is set."""
    members = list_distinct_members(ensembles)
    row_masks = {member.name: np.full(len(prepared.batch), include_zero_weights) for member in members}
    for ensemble in ensembles:
        for member, weights in zip(ensemble.members, ensemble.get_weights(prepared), strict=True):
            row_masks[member.name] |= weights.any(axis=1)
    inputs = {}
    for member in members:
        inputs[member.name] = list(iterate_member_inputs(prepared, member, row_masks[member.name]))
    return inputs


def iterate_member_inputs(prepared: PreparedBatch, member: EnsembleMember, row_mask: Bools) -> Iterator[ModelInput]:
    """Yields the series of `row_mask` that need the model, in chunks, the longest histories first."""
    horizon = prepared.request.horizon
    truncated = prepared.batch.take(slice(None), member.context)
    row_indices = np.flatnonzero(row_mask & prepared.has_history & ~prepared.uses_count_distribution.all(axis=1))
    row_indices = row_indices[np.argsort(-truncated.compute_lengths()[row_indices], kind="stable")]

    # A series without any value in the member's context keeps the full context of the batch.
    observation_counts = np.count_nonzero(~np.isnan(truncated.history), axis=2).min(axis=1)
    is_empty = observation_counts[row_indices] == 0
    groups = [(truncated, row_indices[~is_empty]), (prepared.batch, row_indices[is_empty])]

    chunk_size = max(1, MAX_INPUT_CELLS // (truncated.target_count * horizon))
    for batch, group_indices in groups:
        for start in range(0, len(group_indices), chunk_size):
            yield _build_input(member, batch, group_indices[start : start + chunk_size], horizon)


def _build_input(member: EnsembleMember, batch: Batch, row_indices: Ints, horizon: int) -> ModelInput:
    chunk = batch.take(row_indices)  # a copy, which may be changed in place
    if member.log_transform:
        chunk.history[...] = np.copysign(np.log1p(np.abs(chunk.history)), chunk.history)
    if not member.source.supports_covariates:
        chunk = chunk.split_targets()
    log_limit = None
    if member.log_transform:
        log_limit = np.nanmax(np.abs(chunk.history), axis=-1) + np.log(MAX_LOG_GROWTH)
    return ModelInput(member.source, chunk, horizon, row_indices, log_limit)
