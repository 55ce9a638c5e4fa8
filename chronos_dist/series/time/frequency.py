"""Determines a table's calendar from the job's pandas frequency alias, or infers it from the times of the rows."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas import offsets

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Ints
from chronos_dist.series.layout import Layout
from chronos_dist.series.time.calendar import (
    DAY,
    EPOCH_WEEKDAY,
    FRIDAY,
    MINUTE,
    Calendar,
    Unit,
    to_units,
    to_wall_clock,
    to_weekdays,
)
from chronos_dist.series.time.histogram import TimeHistogram

MIN_ALIGNED_FRACTION = 0.9  # of the rows: one misdated row must not turn a weekly table into a daily one
MIN_STEP_FRACTION = 0.25  # of the intervals between consecutive times
MAX_MULTIPLIER = 10_000
DEPRECATED_ALIASES = {"M": "MS", "Q": "QS", "Y": "YS", "A": "YS", "H": "h", "T": "min", "d": "D", "w": "W"}
# Offset names that pandas 2 accepts in any case, and the spelling that pandas 3 requires.
OFFSET_NAMES = {
    **{"A": "YE", "AS": "YS", "Y": "YE", "Q": "QE", "M": "ME"},
    **{"H": "h", "T": "min", "MIN": "min", "S": "s", "L": "ms", "U": "us", "US": "us", "N": "ns", "NS": "ns"},
}
MONTHS_PER_OFFSET = {
    offsets.MonthBegin: 1,
    offsets.MonthEnd: 1,
    offsets.QuarterBegin: 3,
    offsets.QuarterEnd: 3,
    offsets.YearBegin: 12,
    offsets.YearEnd: 12,
}


def parse_alias(alias: str) -> tuple[Calendar, bool]:
    """Returns the calendar of a pandas alias, and whether the alias is unanchored, so that the data set the phase."""
    multiplier, name = re.fullmatch(r"(\d*)(.*)", alias, re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        offset = pd.tseries.frequencies.to_offset(_normalize_alias(multiplier + DEPRECATED_ALIASES.get(name, name)))
    except (ValueError, OverflowError):
        offset = None
    offset_type = type(offset)
    offset_count = getattr(offset, "n", 0)
    if 0 < offset_count <= MAX_MULTIPLIER:
        if offset_type is offsets.Minute:
            return Calendar("minute", offset_count, is_wall_clock=False), True
        if offset_type is offsets.Hour:
            return Calendar("minute", 60 * offset_count, is_wall_clock=False), True
        if offset_type is offsets.Day:
            return Calendar("day", offset_count), True
        if offset_type is offsets.BusinessDay and offset_count == 1:
            return Calendar("business day"), False
        if offset_type is offsets.Week:
            phase = offset.weekday + 1 - EPOCH_WEEKDAY
            return Calendar("day", 7 * offset_count, phase, label_day=-1), "-" not in name
        if offset_type in MONTHS_PER_OFFSET:
            step = MONTHS_PER_OFFSET[offset_type] * offset_count
            anchor_month = getattr(offset, "startingMonth", getattr(offset, "month", 1))
            is_unanchored = name in DEPRECATED_ALIASES
            if offset_type.__name__.endswith("End"):
                return Calendar("month", step, phase=anchor_month, label_day=-1), is_unanchored
            return Calendar("month", step, phase=anchor_month - 1), is_unanchored
    raise InputError(
        f"freq '{alias}' is not supported; use a pandas alias such as 15min, h, D, B, W-SUN, MS, ME, QS or YS"
    )


def _normalize_alias(alias: str) -> str:
    """Returns the pandas 3 spelling of a pandas 2 alias: 2q-nov becomes 2QE-NOV, and 1H30T becomes 1h30min."""

    def normalize_name(match: re.Match[str]) -> str:
        name = match[0].upper()
        return match[0] if name == "MS" else OFFSET_NAMES.get(name, name)  # ms is milliseconds, MS is month start

    return re.sub(r"[A-Za-z]+", normalize_name, alias)


def find_calendar(tick_histogram: TimeHistogram, zone: str | None, layout: Layout) -> Calendar:
    """Returns the calendar for `layout.freq`, or infer one from the row counts in `tick_histogram` if it is unset."""
    wall_clock_histogram = TimeHistogram.from_counts(to_wall_clock(tick_histogram.times, zone), tick_histogram.counts)
    day_histogram = TimeHistogram.from_counts(wall_clock_histogram.times // DAY, wall_clock_histogram.counts)
    has_one_time_per_day = len(day_histogram) > MIN_ALIGNED_FRACTION * len(wall_clock_histogram)
    if has_one_time_per_day:
        inferred = _infer_from_dates(day_histogram)
    else:
        inferred = _infer_from_times(tick_histogram, wall_clock_histogram)

    if layout.freq is not None:
        utc_offset = int(wall_clock_histogram.times[0] - tick_histogram.times[0])
        calendar = _resolve_alias(layout.freq, inferred, utc_offset)
    elif inferred is None or (inferred.is_sub_daily and layout.aggregate):
        last_times = ", ".join(str(time) for time in pd.to_datetime(wall_clock_histogram.times[-3:], unit="us"))
        raise InputError(
            f"the times in column '{layout.time}' have no regular frequency (the last are {last_times}). "
            "Set input.freq, such as D, and input.aggregate if a period can have several rows."
        )
    else:
        calendar = inferred

    if has_one_time_per_day and zone and not layout.timezone and not calendar.is_sub_daily:
        _reject_ambiguous_dates(wall_clock_histogram, zone)
    return replace(calendar, zone=zone)


def _resolve_alias(alias: str, inferred: Calendar | None, utc_offset: int) -> Calendar:
    """Returns the calendar of `alias`, with the phase of `inferred` if compatible. `utc_offset` is in ticks."""
    calendar, is_unanchored = parse_alias(alias)
    # An anchored alias needs the inferred phase too: 2W-FRI doesn't specify which Fridays.
    if (
        inferred is not None
        and (inferred.unit, inferred.step) == (calendar.unit, calendar.step)
        and (is_unanchored or inferred.alias == calendar.alias)
    ):
        return inferred
    if not calendar.is_sub_daily:
        return calendar
    if calendar.step > 60:
        return replace(calendar, is_wall_clock=True)
    # Hours start on the zone's full hour, which in India is half past the hour in UTC.
    return replace(calendar, phase=-utc_offset // MINUTE % calendar.step)


def _reject_ambiguous_dates(wall_clock_histogram: TimeHistogram, zone: str) -> None:
    """Raises InputError if most rows are at noon or later, because they may be midnights of a zone further east."""
    time_of_day = _compute_mode(wall_clock_histogram.times % DAY, wall_clock_histogram.counts)
    if time_of_day >= DAY // 2:
        raise InputError(
            f"the rows' timestamps are at {pd.Timestamp(time_of_day, unit='us'):%H:%M} {zone}, which may be midnight "
            "of the next day where they were recorded. "
            f"Set input.timezone to that zone, such as Europe/Berlin, or to {zone}."
        )


def _infer_from_dates(day_histogram: TimeHistogram) -> Calendar | None:
    days = day_histogram.times
    midnight_histogram = TimeHistogram(days * DAY, day_histogram.counts)
    calendar = _infer_monthly(midnight_histogram)
    if calendar is not None:
        return calendar

    calendar = _infer_step(day_histogram, "day")
    if calendar is None:
        return None
    if calendar.step == 1:
        weekend_row_count = day_histogram.counts[to_weekdays(days) > FRIDAY].sum()
        return Calendar("business day") if days[-1] - days[0] >= 14 and not weekend_row_count else calendar
    if calendar.step % 7 == 0:  # as in pandas, a week is labeled with its last day
        calendar = replace(calendar, phase=calendar.phase + 1, label_day=-1)
    if _is_aligned(calendar, midnight_histogram):
        return calendar
    return Calendar("day") if _is_frequent_step(days, 1) else None


def _infer_monthly(midnight_histogram: TimeHistogram) -> Calendar | None:
    """Returns a calendar of months if the rows are at month ends or on one day of the month, and None otherwise."""
    months = to_units(midnight_histogram.times, "month")
    calendar = _infer_step(TimeHistogram.from_counts(months, midnight_histogram.counts), "month")
    if calendar is None:
        return None
    day_indices = (midnight_histogram.times - Calendar("month").get_start_ticks(months)) // DAY
    label_day = min(_compute_mode(day_indices, midnight_histogram.counts), 27)  # every month has a 28th
    month_end_calendar = replace(calendar, label_day=-1, phase=calendar.phase + 1)
    for candidate in (month_end_calendar, replace(calendar, label_day=label_day)):
        if _is_aligned(candidate, midnight_histogram):
            return candidate
    return None


def _infer_from_times(tick_histogram: TimeHistogram, wall_clock_histogram: TimeHistogram) -> Calendar | None:
    for histogram, is_wall_clock in ((tick_histogram, False), (wall_clock_histogram, True)):
        calendar = _infer_step(TimeHistogram(histogram.times // MINUTE, histogram.counts), "minute")
        if calendar is not None and _is_aligned(calendar, histogram):
            return replace(calendar, is_wall_clock=is_wall_clock)
    return None


def _infer_step(unit_histogram: TimeHistogram, unit: Unit) -> Calendar | None:
    """Returns a calendar with the most frequent step and phase, or None if that step is too infrequent."""
    if len(unit_histogram) < 2:
        return None
    units = unit_histogram.times
    counts = unit_histogram.counts
    step = _compute_mode(np.diff(units), np.minimum(counts[1:], counts[:-1]))
    if not _is_frequent_step(units, step):
        return None
    return Calendar(unit, step, _compute_mode(units % step, counts))


def _is_frequent_step(units: Ints, step: int) -> bool:
    return bool(np.mean(np.diff(units) == step) >= MIN_STEP_FRACTION)


def _is_aligned(calendar: Calendar, local_histogram: TimeHistogram) -> bool:
    """Returns whether at least MIN_ALIGNED_FRACTION of the rows are at the label of their period."""
    is_at_label = calendar.get_label_ticks(calendar.bin_local_ticks(local_histogram.times)) == local_histogram.times
    return bool(np.average(is_at_label, weights=local_histogram.counts) >= MIN_ALIGNED_FRACTION)


def _compute_mode(values: Ints, weights: Ints) -> int:
    histogram = TimeHistogram.from_counts(values, weights)
    return int(histogram.times[histogram.counts.argmax()])
