"""Converts demand sums to rows of `totals` and `lead_times`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.config.totals import TotalsSettings
from chronos_dist.distribution.copula import Copula
from chronos_dist.inference.prediction import Prediction
from chronos_dist.runs.column_names import format_quantile_name
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.staging import HashRange
from chronos_dist.totals.aggregator import PartialSumsFile, TotalsAggregator
from chronos_dist.totals.lead_times import LeadTimes, read_lead_times
from chronos_dist.totals.sums import DemandSums

LEAD_TIME_FIELDS = [
    ("periods", pa.int32()),
    ("service_level", pa.float64()),
    ("mean", pa.float64()),
    ("quantity", pa.float64()),
]


@dataclass(frozen=True)
class TotalTables:
    aggregator: TotalsAggregator
    settings: TotalsSettings
    levels: tuple[float, ...]
    key_names: tuple[str, ...]  # in the output

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        row_schema = self.aggregator.hierarchy.schema
        quantile_fields = [(format_quantile_name(level), pa.float64()) for level in self.levels]
        schemas = {
            "totals": pa.schema([*row_schema, ("periods", pa.int32()), ("mean", pa.float64()), *quantile_fields])
        }
        if self.settings.lead_time:
            series_fields = [row_schema.field(name) for name in self._series_column_names]
            schemas["lead_times"] = pa.schema([*series_fields, *LEAD_TIME_FIELDS])
        return schemas

    @property
    def _series_column_names(self) -> tuple[str, ...]:
        if len(self.aggregator.hierarchy.targets) > 1:
            return (*self.key_names, "target")
        return self.key_names

    def build_series_tables(
        self, shard: Shard, assembled: AssembledShard, prediction: Prediction, copula: Copula
    ) -> tuple[dict[str, pa.Table], list[DemandSums]]:
        """Returns the rows of the shard's series by table name, and the shard's part of the sums of each group."""
        lead_times = read_lead_times(self.settings, shard, assembled)
        series_sums, group_sums = self.aggregator.sum_series(
            shard, assembled, prediction, copula, lead_times=lead_times.periods if lead_times else None
        )
        tables = {"totals": self._build_totals(series_sums.select_windows(slice(len(self.aggregator.windows))))}
        if lead_times:
            lead_time_sums = series_sums.select_windows(slice(-1, None))
            tables["lead_times"] = self._build_lead_times(lead_time_sums, lead_times, prediction)
        return tables, group_sums

    def build_group_table(self, files: Sequence[PartialSumsFile], hash_range: HashRange) -> pa.Table:
        return self._build_totals(self.aggregator.merge_group_sums(files, hash_range))

    def _build_totals(self, sums: DemandSums) -> pa.Table:
        row_count = len(sums.rows)
        windows = np.array(self.aggregator.windows, dtype=np.int32)
        quantiles = sums.compute_quantiles(np.array(self.levels)).reshape(-1, len(self.levels))
        row_columns = sums.rows.take(np.arange(row_count).repeat(len(windows))).columns
        columns = [*row_columns, np.tile(windows, row_count), sums.mean.ravel(), *quantiles.T]
        return pa.table(columns, self.schemas["totals"])

    def _build_lead_times(self, sums: DemandSums, lead_times: LeadTimes, prediction: Prediction) -> pa.Table:
        is_finite = prediction.is_finite
        target_count = prediction.mean.shape[1]
        periods = lead_times.periods[is_finite].repeat(target_count)
        service_levels = lead_times.service_levels[is_finite].repeat(target_count)
        row_indices = np.flatnonzero(~np.isnan(periods + service_levels))
        sums = sums.select_rows(row_indices)
        columns = [
            *sums.rows.select(self._series_column_names).columns,
            periods[row_indices].astype(np.int32),
            service_levels[row_indices],
            sums.mean[:, 0],
            sums.compute_quantiles(service_levels[row_indices, None, None]).ravel(),
        ]
        return pa.table(columns, self.schemas["lead_times"])
