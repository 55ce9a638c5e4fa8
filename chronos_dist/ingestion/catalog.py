"""Catalog-wide facts about a shuffled input: its calendar, origin, size and number of shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from chronos_dist.config import ForecastSpec
from chronos_dist.errors import InputError
from chronos_dist.ingestion.inputs import Inputs
from chronos_dist.series.preprocessing.assemble import assemble_shard
from chronos_dist.series.preprocessing.audit import audit_counters
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.series.shuffle.split import SplitResult
from chronos_dist.series.shuffle.survey import survey_shard
from chronos_dist.series.time.calendar import Calendar
from chronos_dist.series.time.frequency import find_calendar
from chronos_dist.series.time.histogram import TimeHistogram
from chronos_dist.series.time.origin import Origin, choose_origin, find_last_complete_time, get_today
from chronos_dist.storage.sources.time_text import create_mixed_offsets_error

MAX_SHARD_CELLS = 4_000_000  # of a shard's input grids, and of its forecasts
MAX_RAW_OUTPUT_CELLS = 2**25  # of a shard's model outputs at their native levels, which are kept until post-processing
MIN_SHARD_SERIES = 256  # unless MAX_SHARD_CELLS requires fewer
PREFERRED_SHARD_COUNT = 16


class ShardMapper(Protocol):
    def __call__[Result](self, function: Callable[[Shard], Result], shard_count: int, label: str) -> list[Result]:
        """Applies `function` on CPU workers to each of at least `shard_count` shards."""


@dataclass(frozen=True)
class ShuffledInput[Source]:
    """Input rows that are grouped by series. `source` holds them: staging files, or Spark's shuffle."""

    source: Source
    map_shards: ShardMapper
    calendar: Calendar
    time_histogram: TimeHistogram  # rows by timestamp
    row_count: int
    min_shard_count: int  # that keeps the rows of one shard in memory


@dataclass(frozen=True)
class Catalog:
    origin: Origin
    row_count: int
    series_count: int
    period_histogram: TimeHistogram  # series with a value, by period

    @property
    def first_period(self) -> int:
        return int(self.period_histogram.times[0])

    @property
    def period_count(self) -> int:
        """The periods from the first with data to the origin."""
        return int(self.origin.period - self.first_period + 1)


def infer_calendar(splits: list[SplitResult], inputs: Inputs) -> tuple[Calendar, TimeHistogram]:
    """Returns the calendar, and the number of rows at each timestamp."""
    layout = inputs.columns.layout
    time_zones = {split.zone for split in splits if split.row_count}
    if not time_zones:
        remedy = "Check input.where, which no row matches." if layout.where else "Load it first."
        raise InputError(f"{inputs.sales.name} has no rows to forecast from. {remedy}")
    if len(time_zones) > 1:
        raise create_mixed_offsets_error(layout.time)
    time_histogram = TimeHistogram.merge(split.time_histogram for split in splits)
    if not len(time_histogram):
        raise InputError(f"column '{layout.target[0]}' is empty in every row. Check input.target.")
    calendar = find_calendar(time_histogram, time_zones.pop(), layout)
    if isinstance(layout.open, tuple) and not (calendar.is_daily or calendar.is_sub_daily):
        raise InputError(f"input.open lists weekdays, but the frequency is {calendar.alias}. Remove input.open.")
    return calendar, time_histogram


def survey_catalog[Source](spec: ForecastSpec, shuffled: ShuffledInput[Source]) -> Catalog:
    """Counts the series in each period, and chooses the origin from those counts."""
    layout = spec.input
    calendar = shuffled.calendar
    survey_task = partial(survey_shard, calendar=calendar, layout=layout)
    surveys = shuffled.map_shards(survey_task, shuffled.min_shard_count, "surveying")
    period_histogram = TimeHistogram.merge(result.period_histogram for result in surveys)

    requested_origin = spec.origin
    if spec.as_of:
        requested_origin = find_last_complete_time(spec.as_of, calendar, period_histogram, layout.timezone)
    today = get_today(layout.timezone or calendar.zone)
    origin = choose_origin(requested_origin, calendar, period_histogram, shuffled.time_histogram, today)
    return Catalog(origin, shuffled.row_count, sum(result.series_count for result in surveys), period_histogram)


def count_shards(
    spec: ForecastSpec, catalog: Catalog, context: int, native_level_count: int, full_history: bool
) -> int:
    """With `full_history`, shards are sized for grids that go back to the first period."""
    layout = spec.input
    window_length = min(context, catalog.period_count) + spec.horizon
    input_cells = max(layout.variate_count, len(layout.value_columns)) * window_length
    output_cells = len(layout.target) * spec.output_cell_count
    history_cells = layout.variate_count * catalog.period_count if full_history else 0
    total_cells = catalog.series_count * max(input_cells, output_cells, history_cells)
    preferred_count = min(PREFERRED_SHARD_COUNT, catalog.series_count // MIN_SHARD_SERIES)
    raw_output_cells = catalog.series_count * len(layout.target) * spec.horizon * native_level_count
    return max(
        math.ceil(total_cells / MAX_SHARD_CELLS), math.ceil(raw_output_cells / MAX_RAW_OUTPUT_CELLS), preferred_count
    )


def audit_shards(map_shards: ShardMapper, shard_count: int, window: Window) -> None:
    """Assembles every shard without a model, so that an input error costs no model time."""
    counters = SeriesCounters()
    example_gap = None
    for shard_counters, shard_gap in map_shards(partial(_count_shard, window), shard_count, "checking"):
        counters += shard_counters
        example_gap = example_gap or shard_gap
    audit_counters(counters, example_gap, window)


def _count_shard(window: Window, shard: Shard) -> tuple[SeriesCounters, str | None]:
    assembled = assemble_shard(shard, window)
    return assembled.counters, assembled.example_gap
