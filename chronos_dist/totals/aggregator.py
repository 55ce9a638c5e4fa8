"""Computes a shard's demand sums, and merges the sums of groups that span shards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.config import Job
from chronos_dist.distribution.copula import BIN_LEVELS, PATH_COUNT, Copula, Marginals
from chronos_dist.errors import InputError
from chronos_dist.evaluation.ground_truth import Actuals
from chronos_dist.inference.prediction import ForecastRequest, Prediction
from chronos_dist.ingestion.file_staging import split_hash_space
from chronos_dist.ingestion.inputs import Inputs
from chronos_dist.runs.column_names import resolve_job_names
from chronos_dist.runs.plan import RunPlan
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.keys import index_series
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.staging import ID_COLUMN, HashRange, Staging
from chronos_dist.storage.types import TIMESTAMP, get_storage_type
from chronos_dist.totals.hierarchy import Groups, Hierarchy
from chronos_dist.totals.sums import ARRAY_NAMES, DemandSums

GROUP_COLUMN = "group"
MAX_MERGE_CELLS = 16_000_000


@dataclass(frozen=True)
class PartialSumsFile:
    """A staging file with one shard's sums for its groups."""

    file_name: str
    cell_count: int


@dataclass(frozen=True)
class TotalsAggregator:
    hierarchy: Hierarchy
    windows: tuple[int, ...]  # each sums the steps from 1 to this number
    staging: Staging

    @classmethod
    def from_plan(cls, job: Job, plan: RunPlan) -> TotalsAggregator | None:
        if job.totals is None:
            return None
        windows = tuple(sorted(job.totals.windows or [job.horizon]))
        return cls(_build_hierarchy(job, plan.inputs), windows, plan.source.staging)

    def sum_series(
        self,
        shard: Shard,
        assembled: AssembledShard,
        prediction: Prediction,
        copula: Copula,
        actuals: Actuals | None = None,
        lead_times: Floats | None = None,
    ) -> tuple[DemandSums, list[DemandSums]]:
        """Returns the sums of the series that have a forecast, and those of their groups at each hierarchy level.

        With `actuals`, the sums omit periods without an actual value. `lead_times` add a last window for the series.
        """
        series_indices = np.flatnonzero(prediction.is_finite)
        target_count, horizon = prediction.mean.shape[1:]
        members = self.hierarchy.build_members(shard, assembled.shard_indices[series_indices])

        window_lengths = np.tile(np.array(self.windows, dtype=float), (len(members), 1))
        if lead_times is not None:
            window_lengths = np.column_stack([window_lengths, lead_times[series_indices].repeat(target_count)])
        step_mask = np.arange(horizon) < window_lengths[..., None]  # [member, window, step]

        step_values = {
            "mean": prediction.mean[series_indices].reshape(-1, horizon),
            "signed_count": prediction.flags.is_signed[series_indices].reshape(-1, 1),
            "fractional_count": ~prediction.flags.is_count[series_indices].reshape(-1, 1),
            "actual": 0.0,
            "reference": 0.0,
            "point_count": 1.0,
        }
        if actuals:
            actual = actuals.actual[series_indices].reshape(-1, horizon)
            step_values["actual"] = np.nan_to_num(actual)
            step_values["reference"] = np.nan_to_num(actuals.reference[series_indices].reshape(-1, horizon))
            step_mask &= ~np.isnan(actual)[:, None]
        stacked_values = np.stack(np.broadcast_arrays(*step_values.values()), axis=-1)
        window_sums = dict(zip(step_values, np.moveaxis(step_mask @ stacked_values, -1, 0), strict=True))

        level_groups = self.hierarchy.build_groups(members)
        factor_ids = [assembled.batch.get_target_ids()[series_indices].ravel()]
        factor_ids += [groups.ids[groups.codes] for groups in level_groups]
        paths = copula.simulate_sums(build_marginals(prediction, series_indices), factor_ids, step_mask)

        series_sums = DemandSums(members, paths, **window_sums)
        common_sums = series_sums.select_windows(slice(len(self.windows)))
        return series_sums, [common_sums.sum_groups(groups) for groups in level_groups]

    def stage_group_sums(self, task_name: str, level_sums: list[DemandSums]) -> list[PartialSumsFile]:
        """Writes a shard's group sums to staging, in the order of the groups' hashes."""
        group_count = sum(len(sums.rows) for sums in level_sums)
        if not group_count:
            return []
        rows = pa.concat_tables(sums.rows for sums in level_sums)
        codes, _, group_ids = index_series(rows)
        order = np.argsort(codes)
        columns = {ID_COLUMN: group_ids, GROUP_COLUMN: rows.take(order).to_struct_array().combine_chunks()}
        cell_count = 0
        for name in ARRAY_NAMES:
            dtype = np.float32 if name == "paths" else np.float64
            values = np.concatenate([sums.arrays[name] for sums in level_sums], dtype=dtype)[order]
            columns[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.size // group_count)
            cell_count += values.size
        file_name = f"totals-{task_name}.arrow"
        self.staging.write(file_name, pa.record_batch(columns), compression=None)
        return [PartialSumsFile(file_name, cell_count)]

    def merge_group_sums(self, files: Sequence[PartialSumsFile], hash_range: HashRange) -> DemandSums:
        staged = self.staging.read([file.file_name for file in files], hash_range)
        rows = pa.table(staged[GROUP_COLUMN].flatten(), self.hierarchy.schema)
        shape = (len(rows), len(self.windows))
        arrays = {}
        for name in ARRAY_NAMES:
            values = pc.list_flatten(staged[name]).to_numpy().astype(np.float64)
            arrays[name] = values.reshape((*shape, PATH_COUNT) if name == "paths" else shape)
        return DemandSums(rows, **arrays).sum_groups(Groups(*index_series(rows)))


def split_merge_tasks(files: Sequence[PartialSumsFile]) -> list[HashRange]:
    return split_hash_space(math.ceil(sum(file.cell_count for file in files) / MAX_MERGE_CELLS))


def add_copula_levels(request: ForecastRequest) -> ForecastRequest:
    return replace(request, levels=tuple(sorted({*request.levels, *BIN_LEVELS})))


def build_marginals(prediction: Prediction, series_indices: Ints) -> Marginals:
    """Each target becomes a separate series."""
    quantiles = prediction.select_levels(BIN_LEVELS).values[series_indices]
    return Marginals.from_quantiles(quantiles.reshape(-1, *quantiles.shape[2:]))


def _build_hierarchy(job: Job, inputs: Inputs) -> Hierarchy:
    assert job.totals
    fields = list(inputs.columns.key_schema)
    for name in job.totals.level_columns:
        if name in job.input.keys:
            continue
        data_type = get_storage_type(inputs.label_types[name])
        if data_type is None or name in (job.input.time, *job.input.target):
            raise InputError(f"totals.levels names '{name}', which can't group series. Name keys or their attributes.")
        if data_type == TIMESTAMP:  # labels are text, which has lost the time zone
            data_type = pa.string()
        fields.append(pa.field(name, data_type))
    output_names = resolve_job_names(job)
    names = tuple(output_names[field.name] for field in fields)
    return Hierarchy(pa.schema(fields), names, job.totals.levels, job.input.target)
