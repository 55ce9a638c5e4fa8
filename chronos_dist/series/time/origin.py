"""Chooses the origin, the last period that the model reads, despite misdated rows and incompletely loaded periods.

Throughout, `series_histogram` counts the series with a value in each period, and `row_histogram` the rows at each
tick. An end index is an exclusive index into `series_histogram`.
"""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Ints
from chronos_dist.series.time.calendar import DAY, WEEK, Calendar
from chronos_dist.series.time.histogram import TimeHistogram

type OriginChoice = Literal["latest", "per_series"] | datetime | date

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
SPARSE_FRACTION = 0.01  # of the typical series count: a trailing period with fewer series is ignored
LOADED_FRACTION = 0.6  # of the weekday's typical series count: a period with fewer series is incomplete
MAX_MISSING_ROW_FRACTION = 0.02  # of a period's rows
LOOKBACK_CYCLES = np.arange(1, 9)  # the preceding weeks, or periods, that define what is typical


class NotLoadedError(InputError):
    """The rows of the origin period are missing or incomplete."""


@dataclass(frozen=True)
class Origin:
    period: int
    is_per_series: bool = False
    is_masked: bool = False  # the origin period is incomplete, so its values are masked
    notes: tuple[str, ...] = ()
    offset: int = 0  # with per-series origins, the number of periods from a series' origin to its last value


def choose_origin(
    choice: OriginChoice, calendar: Calendar, series_histogram: TimeHistogram, row_histogram: TimeHistogram, today: date
) -> Origin:
    """Resolves the job's `origin` setting. The result's notes describe each period that was skipped or masked."""
    periods = series_histogram.times
    _, last_days = calendar.get_day_bounds(periods)
    past_end_index = int(np.searchsorted(last_days, _to_epoch_day(today), side="right"))
    if isinstance(choice, date):
        return _resolve_explicit_origin(choice, calendar, series_histogram, row_histogram, past_end_index)

    is_per_series = choice == "per_series"
    if is_per_series:
        # The dates may be placeholders in the future, and few series need to reach the last period.
        past_end_index = _find_long_gap(series_histogram, past_end_index) if past_end_index else len(periods)
        end_index = past_end_index
    elif past_end_index:
        end_index = _trim_sparse_tail(calendar, series_histogram, past_end_index)
    else:
        raise InputError(
            f"every period with data ends after today (the first is {calendar.to_time(periods[0])}). "
            "Check input.time, or set origin to a date or to per_series."
        )

    notes = []
    if past_end_index < len(periods):
        notes.append(f"skipped {_format_range(calendar, periods[past_end_index:])} as after today")
    if end_index < past_end_index:
        notes.append(f"skipped {_format_range(calendar, periods[end_index:past_end_index])} as having too few rows")
    period = int(periods[end_index - 1])
    if end_index > 1 and _is_partly_covered(calendar, row_histogram, period):
        notes.append(f"skipped {calendar.to_time(period)}, which the rows only partly cover")
        period = int(periods[end_index - 2])
    incomplete_note = None if is_per_series else _describe_incomplete(calendar, series_histogram, period)
    if incomplete_note is not None:
        notes.append(incomplete_note)
    return Origin(period, is_per_series, incomplete_note is not None, tuple(notes))


def shift_origin(origin: Origin, offset: int, calendar: Calendar, series_histogram: TimeHistogram) -> Origin:
    """Returns the origin that is `offset` periods before `origin`."""
    period = origin.period - offset
    if origin.is_per_series:
        return Origin(period, is_per_series=True, offset=offset)
    return Origin(period, is_masked=_describe_incomplete(calendar, series_histogram, period) is not None)


def find_last_complete_time(
    as_of: datetime, calendar: Calendar, series_histogram: TimeHistogram, zone: str | None
) -> date:
    """Returns the last period that ended by `as_of`, skipping those that never have data, such as closed Sundays."""
    if as_of.tzinfo:
        as_of = pa.scalar(as_of, pa.timestamp("us", zone or calendar.zone or "UTC")).as_py()
    if not calendar.zone:
        as_of = as_of.replace(tzinfo=None)
    period = calendar.find_period(as_of)
    if calendar.is_sub_daily or _get_last_day(calendar, period) >= _to_epoch_day(as_of):
        period -= 1  # the period that contains as_of has not ended
    for candidate in range(period, period - calendar.periods_per_week, -1):
        same_weekday_periods = candidate - calendar.periods_per_week * np.r_[0, LOOKBACK_CYCLES]
        is_in_first_week = same_weekday_periods[1] < series_histogram.times[0]
        if is_in_first_week or series_histogram.count_at(same_weekday_periods).any():
            return calendar.to_time(candidate)
    return calendar.to_time(period)


def get_today(zone: str | None) -> date:
    """Returns the current date in `zone`, or in the system's time zone if it is None."""
    return datetime.now(pa.scalar(0, pa.timestamp("us", zone)).as_py().tzinfo).date()


def _resolve_explicit_origin(
    time: date, calendar: Calendar, series_histogram: TimeHistogram, row_histogram: TimeHistogram, past_end_index: int
) -> Origin:
    periods = series_histogram.times
    period = calendar.find_period(time)
    day = _to_epoch_day(time)
    label_day = calendar.get_label_ticks(np.array([period]))[0] // DAY
    if not calendar.is_sub_daily and day < _get_last_day(calendar, period) and day != label_day:
        raise InputError(
            f"the origin {time} falls inside a period ({calendar.alias}), so later rows would reach the model. "
            f"Set origin to {calendar.to_time(period - 1)} or {calendar.to_time(period)}."
        )

    is_in_past = past_end_index == len(periods) or period < periods[past_end_index]
    end_index = past_end_index if is_in_past and past_end_index else len(periods)
    last_period = int(periods[_trim_sparse_tail(calendar, series_histogram, end_index) - 1])
    if calendar.is_sub_daily and not isinstance(time, datetime) and _get_last_day(calendar, last_period) == day:
        period = last_period  # that day's data end before midnight
    # A sparse period directly after the last one is accepted, because it may be in the process of loading.
    max_period = last_period + 1 if last_period + 1 in periods else last_period
    if not periods[0] <= period <= max_period:
        error_type = NotLoadedError if period > last_period else InputError
        raise error_type(
            f"the origin {calendar.to_time(period)} lies outside the data, which run from "
            f"{calendar.to_time(periods[0])} to {calendar.to_time(last_period)}. "
            "Load the missing periods, or choose an origin in that range."
        )

    note = _describe_incomplete(calendar, series_histogram, period)
    if period == last_period and _is_partly_covered(calendar, row_histogram, period):
        note = f"masked {calendar.to_time(period)}, which the rows only partly cover"
    if note is None:
        return Origin(period)
    return Origin(period, is_masked=True, notes=(note,))


def _to_epoch_day(time: date) -> int:
    return time.toordinal() - EPOCH_ORDINAL


def _get_last_day(calendar: Calendar, period: int) -> int:
    _, last_days = calendar.get_day_bounds(np.array([period]))
    return int(last_days[0])


def _format_range(calendar: Calendar, periods: Ints) -> str:
    first_label = str(calendar.to_time(periods[0]))
    last_label = str(calendar.to_time(periods[-1]))
    return first_label if first_label == last_label else f"{first_label} to {last_label}"


def _trim_sparse_tail(calendar: Calendar, series_histogram: TimeHistogram, end_index: int) -> int:
    """Returns `end_index` reduced to exclude the trailing periods that contain only a few misdated rows."""
    periods = series_histogram.times
    counts = series_histogram.counts
    recent_counts = np.sort(counts[max(0, end_index - 60 * calendar.periods_per_week) : end_index])
    # The median is weighted by count, so that a long sparse tail can't lower it.
    typical_count = recent_counts[np.searchsorted(np.cumsum(recent_counts), recent_counts.sum() / 2)]
    last_loaded_index = int(np.flatnonzero(counts[:end_index] >= LOADED_FRACTION * typical_count)[-1])
    while counts[end_index - 1] < SPARSE_FRACTION * typical_count:
        period = int(periods[end_index - 1])
        if period - periods[last_loaded_index] < calendar.periods_per_week:
            weekday_count = _compute_weekday_median(calendar, series_histogram, period)
            if 0 < weekday_count < 2 * SPARSE_FRACTION * typical_count:
                break  # this weekday is always sparse
        end_index -= 1
    if end_index - last_loaded_index > 4:
        return end_index
    # In a small catalog one row exceeds SPARSE_FRACTION, so only the gap before it identifies it as misdated.
    return _find_long_gap(TimeHistogram(periods[:end_index], counts[:end_index]), last_loaded_index + 1)


def _find_long_gap(series_histogram: TimeHistogram, start_index: int) -> int:
    """Returns the first index from `start_index` on whose preceding gap is longer than all those before `start_index`.

    Return the length of the histogram if there is none.
    """
    gaps = np.diff(series_histogram.times)
    long_gap_offsets = np.flatnonzero(gaps[start_index - 1 :] > gaps[: start_index - 1].max(initial=1))
    return start_index + int(long_gap_offsets[0]) if len(long_gap_offsets) else len(series_histogram)


def _compute_weekday_median(calendar: Calendar, series_histogram: TimeHistogram, period: int) -> float:
    """Returns the median series count at the same time in the preceding weeks, or 0 if there are none."""
    earlier_periods = period - calendar.periods_per_week * LOOKBACK_CYCLES
    earlier_periods = earlier_periods[earlier_periods >= series_histogram.times[0]]
    return float(np.median(series_histogram.count_at(earlier_periods))) if len(earlier_periods) else 0.0


def _describe_incomplete(calendar: Calendar, series_histogram: TimeHistogram, period: int) -> str | None:
    """Returns a note if `period` has too few series for its weekday, and None otherwise."""
    series_count = int(series_histogram.count_at(np.array([period]))[0])
    typical_count = _compute_weekday_median(calendar, series_histogram, period)
    if series_count >= LOADED_FRACTION * typical_count:
        return None
    return (
        f"masked {calendar.to_time(period)} as half loaded: "
        f"it has {series_count:,} series, where {typical_count:,.0f} are usual"
    )


def _is_partly_covered(calendar: Calendar, row_histogram: TimeHistogram, period: int) -> bool:
    """Returns whether the interval from the last row of `period` to its end contains rows in earlier cycles."""
    local_histogram = TimeHistogram.from_counts(calendar.to_local_ticks(row_histogram.times), row_histogram.counts)
    ticks = local_histogram.times
    ticks_per_period = TimeHistogram.from_values(calendar.bin_local_ticks(ticks))
    earlier_tick_counts = ticks_per_period.counts[ticks_per_period.times < period][-len(LOOKBACK_CYCLES) :]
    start, stop = calendar.get_start_ticks(np.array([period, period + 1]))
    period_ticks = ticks[(ticks >= start) & (ticks < stop)]
    if not len(earlier_tick_counts) or not len(period_ticks):
        return False

    typical_tick_count = np.median(earlier_tick_counts)
    if typical_tick_count <= 1:  # the rows are no finer than the periods
        return False
    if (stop - start) / typical_tick_count > 8 * DAY:  # monthly rows in quarters or years
        return bool(len(period_ticks) < typical_tick_count)
    for cycle_length in (WEEK, stop - start):  # with under a week of data, compare with the preceding periods
        shifts = cycle_length * LOOKBACK_CYCLES
        total_counts = local_histogram.count_between(start - shifts, stop - shifts)
        if total_counts.any():
            tail_counts = local_histogram.count_between(period_ticks[-1] + 1 - shifts, stop - shifts)
            has_rows = total_counts > 0
            tail_fractions = tail_counts[has_rows] / total_counts[has_rows]
            return bool(np.quantile(tail_fractions, 0.25) > MAX_MISSING_ROW_FRACTION)
    return False
