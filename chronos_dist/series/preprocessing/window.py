"""The window of periods that a model reads and forecasts, and the alignment of a shard's rows to it."""

from dataclasses import dataclass

import numpy as np

from chronos_dist.series.batch import Bools, Floats, Ints
from chronos_dist.series.layout import WEEKDAYS, Layout
from chronos_dist.series.preprocessing.grid import Aggregate, Grid
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.series.shuffle.survey import has_target
from chronos_dist.series.time.calendar import NEVER, Calendar, to_weekdays
from chronos_dist.series.time.origin import Origin


@dataclass(frozen=True)
class Window:
    """The parameters that determine the model input for a series."""

    layout: Layout
    categorical_columns: frozenset[str]
    calendar: Calendar
    origin: Origin
    context: int
    horizon: int


class ShardGrid:
    """A shard's rows aligned to the periods from the start of the context to the end of the horizon."""

    window: Window
    sales: Grid
    history_length: int  # the number of columns up to and including the origin
    row_periods: Ints  # [row]
    has_started: Bools  # [series, period]: the period is at or after the start of the series' history

    # The remaining attributes have shape [series].
    origins: Ints
    first_row_periods: Ints
    first_periods: Ints  # the start of the history, which input.start or a launch date can delay
    end_periods: Ints  # the last period on sale according to the item table, or NEVER
    has_rows: Bools  # has a row at or before its origin
    has_observations: Bools  # has a target value at or before the window's origin
    is_unlaunched: Bools  # has a launch date after its origin
    has_ended: Bools  # its last target value precedes the context, and gaps are not filled with zeros

    def __init__(self, shard: Shard, window: Window, series_bounds: tuple[Ints, Ints] | None = None) -> None:
        """`series_bounds` overrides the first period and the origin of each series."""
        layout = window.layout
        rows = shard.sales
        self.window = window
        self.row_periods = window.calendar.to_periods(rows.ticks)
        self.first_row_periods = _compute_series_min(shard, self.row_periods)

        last_period = window.origin.period + window.origin.offset
        is_observed = has_target(rows.values, layout.target, len(rows.ticks)) & (self.row_periods <= last_period)
        last_observed_periods = -_compute_series_min(shard, -self.row_periods, is_observed)
        self.has_observations = last_observed_periods > -NEVER
        self.origins = np.full(len(shard), last_period)
        if window.origin.is_per_series:
            self.origins[self.has_observations] = last_observed_periods[self.has_observations]
            self.origins -= window.origin.offset
        self.has_rows = self.first_row_periods <= self.origins

        launch_periods = shard.listing.launch_periods if shard.listing else np.full(len(shard), NEVER)
        self.end_periods = shard.listing.end_periods if shard.listing else np.full(len(shard), NEVER)
        self.first_periods = self._find_first_periods(shard, launch_periods)
        has_future_launch = (launch_periods < NEVER) & (launch_periods > self.origins)
        self.is_unlaunched = has_future_launch & (self.first_periods > self.origins)
        if series_bounds is not None:
            self.first_periods, self.origins = series_bounds

        self.history_length = int(np.clip((self.origins - self.first_periods).max(initial=0) + 1, 1, window.context))
        self._grid_starts = self.origins - self.history_length + 1  # each series' period in column 0
        self.has_started = np.arange(self.history_length) >= (self.first_periods - self._grid_starts)[:, None]
        self.has_ended = self.has_observations & (last_observed_periods < self._grid_starts) & (layout.gaps != "zero")

        future_length = window.horizon if layout.future_columns or layout.open else 0
        self._shape = (len(shard), self.history_length + future_length)
        has_duplicates = layout.aggregate is not None
        self.sales = Grid(rows, self.row_periods - self._grid_starts[rows.series_indices], self._shape, has_duplicates)
        self._plan: Grid | None = None
        if shard.plan is not None:
            column_indices = window.calendar.to_periods(shard.plan.ticks) - self._grid_starts[shard.plan.series_indices]
            self._plan = Grid(shard.plan, column_indices, self._shape, has_duplicates)

    def get_column(self, name: str, aggregate: Aggregate) -> Floats:
        """Returns column `name` as [series, period], merged from the input and the plan.

        The input takes precedence up to the origin and the plan after it. Each fills the other's missing values.
        """
        sources = [grid for grid in (self.sales, self._plan) if grid is not None and name in grid]
        values = sources[0].aggregate_column(name, aggregate)
        if len(sources) > 1:
            plan_values = sources[1].aggregate_column(name, aggregate)
            is_future = np.arange(self._shape[1]) >= self.history_length
            plan_mask = np.isnan(values) | (is_future & ~np.isnan(plan_values))
            values = np.where(plan_mask, plan_values, values)
        values[np.isinf(values)] = np.nan
        return values

    def get_period_ranges(self, series_indices: Ints | slice = slice(None)) -> tuple[Ints, Ints]:
        """Returns the distinct period ranges as [range, period + step], and the range index of each selected series."""
        distinct_starts, range_indices = np.unique(self._grid_starts[series_indices], return_inverse=True)
        return distinct_starts[:, None] + np.arange(self.history_length + self.window.horizon), range_indices

    def get_closed_mask(self) -> Bools:
        """Returns [series, period + step]: whether input.open marks the period as closed, or the series has ended."""
        is_closed = self._evaluate_open_setting()
        if (self.end_periods < NEVER).any():
            is_closed |= self._grid_starts[:, None] + np.arange(is_closed.shape[1]) > self.end_periods[:, None]
        return is_closed

    def _evaluate_open_setting(self) -> Bools:
        """Returns the mask of the periods that are closed according to input.open, a column or a list of weekdays."""
        open_setting = self.window.layout.open
        if isinstance(open_setting, str):
            return np.asarray(self.get_column(open_setting, "max") == 0)
        if open_setting is None:
            return np.zeros((self._shape[0], self.history_length + self.window.horizon), dtype=bool)
        periods, range_indices = self.get_period_ranges()
        first_days, _ = self.window.calendar.get_day_bounds(periods.ravel())
        weekdays = to_weekdays(first_days).reshape(periods.shape)
        open_weekdays = [WEEKDAYS.index(name) for name in open_setting]
        return np.asarray(~np.isin(weekdays, open_weekdays)[range_indices])

    def _find_first_periods(self, shard: Shard, launch_periods: Ints) -> Ints:
        layout = self.window.layout
        if layout.start != "first_sale" and shard.listing is None:
            return self.first_row_periods
        is_sale = np.any([shard.sales.values[name] > 0 for name in layout.target], axis=0)
        first_sale_periods = _compute_series_min(shard, self.row_periods, is_sale)
        if layout.start == "first_sale":
            return first_sale_periods
        # A launch date can drop leading rows, but never a sale.
        clipped_launches = np.clip(launch_periods, self.first_row_periods, first_sale_periods)
        return np.where(launch_periods < NEVER, clipped_launches, self.first_row_periods)


def _compute_series_min(shard: Shard, row_values: Ints, row_mask: Bools | None = None) -> Ints:
    """Returns each series' minimum of `row_values` over its sales rows in `row_mask`, or NEVER if it has none."""
    if row_mask is not None:
        row_values = np.where(row_mask, row_values, NEVER)
    minimums = np.full(len(shard), NEVER)
    np.minimum.at(minimums, shard.sales.series_indices, row_values)
    return minimums
