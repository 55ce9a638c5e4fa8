"""Scatters rows into a [series, period] grid in which every series' origin has the same column."""

from typing import Literal

import numpy as np

from chronos_dist.series.batch import Bools, Floats, Ints
from chronos_dist.series.shuffle.fragments import Rows

type Aggregate = Literal["sum", "mean", "last", "min", "max"]


class Grid:
    """Maps each row to a cell. Rows whose column index is out of bounds are dropped."""

    def __init__(self, rows: Rows, column_indices: Ints, shape: tuple[int, int], has_duplicates: bool) -> None:
        """`has_duplicates` must be true if several rows can map to one cell."""
        is_in_bounds = column_indices.view(np.uint64) < shape[1]  # as unsigned, a negative index is out of bounds too
        self._row_selection = slice(None) if is_in_bounds.all() else np.flatnonzero(is_in_bounds)
        self._cell_indices = rows.series_indices[self._row_selection] * shape[1] + column_indices[self._row_selection]
        self._rows = rows
        self._shape = shape
        self._has_duplicates = has_duplicates

    def __contains__(self, name: str) -> bool:
        return name in self._rows.values

    def get_occupancy_mask(self) -> Bools:
        """Returns which cells have at least one row."""
        has_row = np.zeros(self._shape, dtype=bool)
        has_row.ravel()[self._cell_indices] = True
        return has_row

    def aggregate_column(self, name: str, aggregate: Aggregate | None) -> Floats:
        """Returns column `name` as [series, period], with NaN in the cells where no row has a value."""
        cell_indices = self._cell_indices
        values = self._rows.values[name][self._row_selection]
        grid = np.full(self._shape[0] * self._shape[1], np.nan)
        if not self._has_duplicates:
            grid[cell_indices] = values
        elif aggregate == "min":
            np.fmin.at(grid, cell_indices, values)
        elif aggregate == "max":
            np.fmax.at(grid, cell_indices, values)
        else:
            row_mask = ~np.isnan(values)
            if aggregate == "last":  # the mean of the rows at each cell's latest tick
                ticks = self._rows.ticks[self._row_selection]
                latest_ticks = np.full(len(grid), np.iinfo(np.int64).min)
                np.maximum.at(latest_ticks, cell_indices[row_mask], ticks[row_mask])
                row_mask &= ticks == latest_ticks[cell_indices]
            counts = np.bincount(cell_indices[row_mask], minlength=len(grid))
            sums = np.bincount(cell_indices[row_mask], values[row_mask], len(grid))
            np.divide(sums, 1 if aggregate == "sum" else counts, out=grid, where=counts > 0)
        return grid.reshape(self._shape)
