"""The pass over a shard that precedes the choice of origin: counts series per period and rejects duplicate rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Bools, Floats, Ints
from chronos_dist.series.keys import describe_key
from chronos_dist.series.layout import Layout
from chronos_dist.series.shuffle.fragments import Rows, Shard
from chronos_dist.series.time.calendar import Calendar
from chronos_dist.series.time.histogram import TimeHistogram


@dataclass(frozen=True)
class Survey:
    series_count: int
    period_histogram: TimeHistogram  # the number of series with a target value in each period


def has_target(values: dict[str, Floats], target_names: Sequence[str], row_count: int) -> Bools:
    """Returns which rows have a finite value in at least one target column."""
    row_mask = np.zeros(row_count, dtype=bool)
    for name in values.keys() & set(target_names):
        row_mask |= np.isfinite(values[name])
    return row_mask


def survey_shard(shard: Shard, calendar: Calendar, layout: Layout) -> Survey:
    """Counts the shard's series, in total and per period. Raise InputError for rows that can't be aggregated."""
    rows = shard.sales
    periods = calendar.to_periods(rows.ticks)
    is_observed = has_target(rows.values, layout.target, len(rows.ticks))
    if layout.aggregate is None:
        _reject_duplicates("the input", rows.series_indices, periods, shard.keys, calendar)
        if shard.plan is not None:
            _reject_duplicates(
                "the plan", shard.plan.series_indices, calendar.to_periods(shard.plan.ticks), shard.keys, calendar
            )
    elif layout.aggregate == "last":
        _reject_conflicting_ties(rows, shard.keys, calendar, layout)

    histogram = TimeHistogram.from_values(periods[is_observed])
    if layout.aggregate is not None:
        duplicates = TimeHistogram.from_values(
            _find_duplicates(rows.series_indices[is_observed], periods[is_observed])[1]
        )
        histogram = TimeHistogram(histogram.times, histogram.counts - duplicates.count_at(histogram.times))
    return Survey(int(np.count_nonzero(np.bincount(rows.series_indices))), histogram)


def _find_duplicates(series_indices: Ints, periods: Ints) -> tuple[Ints, Ints]:
    """Returns the series index and period of every row that repeats an earlier row's series and period."""
    min_period = periods.min(initial=0)
    period_count = periods.max(initial=0) - min_period + 1
    cell_indices = series_indices * period_count + (periods - min_period)
    cell_indices.sort()
    duplicates = cell_indices[1:][cell_indices[1:] == cell_indices[:-1]]
    return duplicates // period_count, duplicates % period_count + min_period


def _reject_duplicates(
    table_name: str, series_indices: Ints, periods: Ints, keys: pa.Table, calendar: Calendar
) -> None:
    duplicate_series, duplicate_periods = _find_duplicates(series_indices, periods)
    if len(duplicate_series):
        raise InputError(
            f"{table_name} has several rows for one series and period ({calendar.alias}), such as "
            f"{describe_key(keys, duplicate_series[0])} at {calendar.to_time(duplicate_periods[0])}. "
            "Set input.aggregate to sum, mean or last, add the column that distinguishes them to input.keys, "
            "or check input.freq."
        )


def _reject_conflicting_ties(rows: Rows, keys: pa.Table, calendar: Calendar, layout: Layout) -> None:
    """Raises InputError if rows with the same series and time differ in a target, which makes `last` ambiguous."""
    order = np.lexsort((rows.ticks, rows.series_indices))
    is_tied = (np.diff(rows.series_indices[order]) == 0) & (np.diff(rows.ticks[order]) == 0)
    for name in layout.target:
        conflict_indices = order[1:][is_tied & (np.abs(np.diff(rows.values[name][order])) > 0)]
        if len(conflict_indices):
            period = int(calendar.to_periods(rows.ticks[conflict_indices[:1]])[0])
            raise InputError(
                f"input.aggregate is last, but rows with the same time differ in '{name}', such as those of "
                f"{describe_key(keys, rows.series_indices[conflict_indices[0]])} in the period "
                f"{calendar.to_time(period)}. Use sum or mean, or a time column that orders them."
            )
