"""Simulated demand, summed over windows of steps, for series or for groups of series."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from chronos_dist.distribution.copula import compute_path_quantiles
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.totals.hierarchy import Groups


@dataclass(frozen=True)
class DemandSums:
    """Each array is [row, window], and adds up over series."""

    rows: pa.Table  # identifies each series or group, in the hierarchy's schema
    paths: Floats  # [row, window, path]: offsets from the mean
    mean: Floats
    signed_count: Floats  # summed periods that belong to a signed series
    fractional_count: Floats  # summed periods that belong to a series that is not a count
    actual: Floats  # in a backtest
    reference: Floats  # in a backtest: the seasonal naive forecast
    point_count: Floats  # all summed periods

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in ARRAY_NAMES}

    def compute_quantiles(self, levels: Floats) -> Floats:
        """Applies the rules of a single period: demand is floored at 0, and counts are rounded."""
        quantiles = compute_path_quantiles(self.paths, levels) + self.mean[..., None]
        np.maximum(quantiles, 0, out=quantiles, where=self.signed_count[..., None] == 0)
        np.rint(quantiles, out=quantiles, where=self.fractional_count[..., None] == 0)
        return quantiles + 0.0  # converts -0.0 to 0.0

    def select_windows(self, windows: slice) -> DemandSums:
        return self._map_arrays(self.rows, lambda values: values[:, windows])

    def select_rows(self, row_indices: Ints) -> DemandSums:
        return self._map_arrays(self.rows.take(row_indices), lambda values: values[row_indices])

    def sum_groups(self, groups: Groups) -> DemandSums:
        from scipy import sparse  # slow to import, and most jobs have no totals

        group_count = len(groups.ids)
        member_count = len(groups.codes)
        coordinates = (groups.codes, np.arange(member_count))
        membership = sparse.csr_array((np.ones(member_count), coordinates), (group_count, member_count))

        def sum_members(values: Floats) -> Floats:
            sums = membership @ values.reshape(member_count, math.prod(values.shape[1:]))
            return np.asarray(sums).reshape(group_count, *values.shape[1:])

        return self._map_arrays(groups.rows, sum_members)

    def _map_arrays(self, rows: pa.Table, function: Callable[[Floats], Floats]) -> DemandSums:
        return DemandSums(rows, **{name: function(values) for name, values in self.arrays.items()})


ARRAY_NAMES = tuple(field.name for field in fields(DemandSums) if field.name != "rows")
