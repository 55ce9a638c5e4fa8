"""Maps times to integer periods and back.

A tick is a microsecond since 1970: in UTC for a time with a zone, and in wall-clock time otherwise.
A local tick is on the axis that a calendar divides into periods, which is either of the two.
"""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.series.batch import Ints
from chronos_dist.storage.types import TIMESTAMP

MINUTE = 60 * 10**6
DAY = 1440 * MINUTE
WEEK = 7 * DAY
NEVER = np.iinfo(np.int64).max // 2  # a sentinel period that is later than every real one
EPOCH_WEEKDAY = 3  # 1 January 1970 was a Thursday, and Monday is 0
FRIDAY = 4

type Unit = Literal["minute", "day", "business day", "month"]


@dataclass(frozen=True)
class Calendar:
    unit: Unit
    step: int = 1  # units per period
    phase: int = 0  # a unit at which a period starts
    label_day: int = 0  # the index of the day that labels a period; -1 is its last day
    zone: str | None = None
    is_wall_clock: bool = True  # periods follow daylight saving time; false for hours and minutes

    @property
    def is_sub_daily(self) -> bool:
        return self.unit == "minute"

    @property
    def is_daily(self) -> bool:
        return self.unit in ("day", "business day") and self.step == 1

    @property
    def periods_per_week(self) -> int:
        """The number of periods in a week, or 1 if the period doesn't divide a week."""
        unit_count = {"minute": 7 * 1440, "day": 7, "business day": 5, "month": 1}[self.unit]
        return unit_count // self.step if unit_count % self.step == 0 else 1

    @property
    def season(self) -> int:
        """The seasonal period: a day for sub-daily data, a week for daily data, and a year otherwise."""
        unit_count = {"minute": 1440, "day": 7 if self.is_daily else 364, "business day": 5, "month": 12}[self.unit]
        return unit_count // self.step if unit_count % self.step == 0 else 1

    @property
    def periods_per_year(self) -> int:
        """The number of periods in 12 months, or in 52 weeks so that weekdays align."""
        unit_count = {"minute": 364 * 1440, "day": 364, "business day": 260, "month": 12}[self.unit]
        return max(1, round(unit_count / self.step))

    @property
    def time_type(self) -> pa.DataType:
        return TIMESTAMP if self.is_sub_daily else pa.date32()

    @property
    def alias(self) -> str:
        """The pandas frequency alias."""
        name, unit_count = self._get_base_alias()
        return name if self.step == unit_count else f"{self.step // unit_count}{name}"

    def convert_ticks(self, ticks: Ints, zone: str | None) -> Ints:
        """Converts the ticks of a table whose time zone is `zone` to the convention of this calendar's table."""
        if (zone is None) == (self.zone is None):
            return ticks
        return to_wall_clock(ticks, zone) if zone else from_wall_clock(ticks, self.zone)

    def to_local_ticks(self, ticks: Ints) -> Ints:
        return to_wall_clock(ticks, self.zone) if self.is_wall_clock else ticks

    def to_periods(self, ticks: Ints) -> Ints:
        return self.bin_local_ticks(self.to_local_ticks(ticks))

    def bin_local_ticks(self, local_ticks: Ints) -> Ints:
        """Returns the period that contains each local tick."""
        units = to_units(local_ticks, self.unit)
        return units if self.step == 1 else (units - self.phase) // self.step

    def get_start_ticks(self, periods: Ints) -> Ints:
        """Returns the local tick at which each period starts."""
        units = periods if self.step == 1 else periods * self.step + self.phase
        if self.unit == "month":
            return units.astype("datetime64[M]").astype("datetime64[us]").view(np.int64)
        if self.unit == "business day":
            return np.asarray((units // 5 * 7 + units % 5 - EPOCH_WEEKDAY) * DAY)
        return units * (MINUTE if self.is_sub_daily else DAY)

    def get_label_ticks(self, periods: Ints) -> Ints:
        """Returns the local tick that labels each period."""
        if self.label_day < 0:
            return self.get_start_ticks(periods + 1) - DAY
        return self.get_start_ticks(periods) + self.label_day * DAY

    def get_day_bounds(self, periods: Ints) -> tuple[Ints, Ints]:
        """Returns the first and last wall-clock day of each period, as days since 1970."""
        start_ticks = self.get_start_ticks(periods)
        first_days = (start_ticks if self.is_wall_clock else to_wall_clock(start_ticks, self.zone)) // DAY
        if self.is_sub_daily or self.is_daily:
            return first_days, first_days
        return first_days, self.get_start_ticks(periods + 1) // DAY - 1

    def to_times(self, periods: Ints) -> pa.Array:
        """Returns the label of each period: a timestamp in a sub-daily calendar, and a date otherwise."""
        label_ticks = self.get_label_ticks(periods)
        if not self.is_sub_daily:
            return pa.array((label_ticks // DAY).astype(np.int32), pa.date32())
        return pa.array(from_wall_clock(label_ticks, self.zone) if self.is_wall_clock else label_ticks, TIMESTAMP)

    def to_time(self, period: int) -> date:
        return self.to_times(np.array([period]))[0].as_py()  # type: ignore[no-any-return]

    def find_period(self, time: date) -> int:
        """Returns the period that contains `time`. A date maps to the last period of its day."""
        timestamp = time if isinstance(time, datetime) else datetime.combine(time, datetime.max.time())
        if timestamp.tzinfo and (self.zone or self.is_sub_daily):
            ticks = np.array([pa.scalar(timestamp, TIMESTAMP).value])
        else:
            ticks = from_wall_clock(np.array([pa.scalar(timestamp.replace(tzinfo=None)).value]), self.zone)
        return int(self.to_periods(ticks)[0])

    def _get_base_alias(self) -> tuple[str, int]:
        """Returns the pandas alias without a multiplier, and the number of units that it spans."""
        if self.unit == "month":
            return self._get_monthly_alias()
        if self.unit == "minute":
            return ("h", 60) if self.step % 60 == 0 else ("min", 1)
        if self.unit == "business day":
            return "B", 1
        if self.step % 7 == 0:
            return f"W-{self.to_time(0):%a}".upper(), 7
        return "D", 1

    def _get_monthly_alias(self) -> tuple[str, int]:
        boundary = "E" if self.label_day < 0 else "S"
        if self.step % 3 != 0:
            return f"M{boundary}", 1
        name, month_count = ("Y", 12) if self.step % 12 == 0 else ("Q", 3)
        anchor_index = (self.to_time(0).month - 1) % month_count
        if self.label_day < 0:  # QE-MAR equals QE-DEC, which is the canonical form
            anchor_index += 12 - month_count
        return f"{name}{boundary}-{date(2000, anchor_index + 1, 1):%b}".upper(), month_count


def to_units(local_ticks: Ints, unit: Unit) -> Ints:
    """Returns the number of complete units since 1970 at each local tick."""
    if unit == "minute":
        return local_ticks // MINUTE
    days = local_ticks // DAY
    if unit == "day" or not len(days):
        return days
    if unit == "business day":  # a weekend belongs to the preceding Friday
        return np.asarray((days + EPOCH_WEEKDAY) // 7 * 5 + np.minimum(to_weekdays(days), FRIDAY))
    # NumPy's conversion to months is slow, so it runs once per day and not once per row.
    first_day = days.min()
    month_by_day = np.arange(first_day, days.max() + 1).astype("datetime64[D]").astype("datetime64[M]")
    return np.asarray(month_by_day.view(np.int64)[days - first_day])


def to_weekdays(days: Ints) -> Ints:
    return (days + EPOCH_WEEKDAY) % 7


def to_wall_clock(utc_ticks: Ints, zone: str | None) -> Ints:
    if zone in (None, "UTC"):
        return utc_ticks
    return np.asarray(pc.local_timestamp(pa.array(utc_ticks, pa.timestamp("us", zone))).cast(pa.int64()))


def from_wall_clock(wall_clock_ticks: Ints, zone: str | None) -> Ints:
    """Converts wall-clock ticks in `zone` to UTC ticks."""
    if zone in (None, "UTC"):
        return wall_clock_ticks
    naive_times = pa.array(wall_clock_ticks, pa.timestamp("us"))
    aware_times = pc.assume_timezone(naive_times, zone, ambiguous="earliest", nonexistent="latest")
    return np.asarray(aware_times.cast(pa.int64()))
