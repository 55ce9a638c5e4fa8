"""Shuffles the input tables into staging files, from which any range of key hashes can be read as a shard."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from chronos_dist.engines.protocol import Engine
from chronos_dist.engines.timer import StageTimer
from chronos_dist.ingestion.catalog import ShuffledInput, infer_calendar
from chronos_dist.ingestion.inputs import Inputs
from chronos_dist.series.shuffle.fragments import Shard, from_fragments
from chronos_dist.series.shuffle.listing_split import ListingSplitter
from chronos_dist.series.shuffle.split import SplitResult, TableSplitter
from chronos_dist.series.time.calendar import Calendar
from chronos_dist.series.time.histogram import TimeHistogram
from chronos_dist.storage.location import Location
from chronos_dist.storage.markers import MarkerStore
from chronos_dist.storage.sources.discovery import require_unchanged
from chronos_dist.storage.sources.snapshot import FileSlice, Snapshot
from chronos_dist.storage.staging import HashRange, Staging

MAX_SPLIT_CELLS = 16_000_000  # rows x (time and value columns) in one split task
MAX_SPLIT_FILES = 256
MAX_SHARD_ROWS = 4_000_000
ROWS_PER_BUCKET = 1_000_000
LISTING_COLUMN_COUNT = 4  # launch, end, predecessor and planned

type SplitTask = tuple[str, Sequence[FileSlice]]  # the name of the staging file, and the input that it gets


@dataclass(frozen=True)
class StagedFiles:
    staging: Staging
    sales_files: tuple[str, ...]
    plan_files: tuple[str, ...]
    listing_files: tuple[str, ...]

    def read_shard(self, hash_range: HashRange) -> Shard:
        self.staging.require_shared_storage()
        sales = self.staging.read(self.sales_files, hash_range)
        plan = self.staging.read(self.plan_files, hash_range) if self.plan_files else None
        listing = self.staging.read(self.listing_files, hash_range) if self.listing_files else None
        return from_fragments(sales, plan, listing)

    def map_shards[Result](
        self, engine: Engine, function: Callable[[Shard], Result], shard_count: int, label: str
    ) -> list[Result]:
        return engine.map(partial(self._apply_to_shard, function), split_hash_space(shard_count), label)

    def _apply_to_shard[Result](self, function: Callable[[Shard], Result], hash_range: HashRange) -> Result:
        return function(self.read_shard(hash_range))


@dataclass(frozen=True)
class SplitMarker:
    rows: int
    times: tuple[list[int], list[int]]  # timestamps, and the rows at each
    zone: str | None


def split_hash_space(range_count: int) -> list[HashRange]:
    return [HashRange(index, range_count) for index in range(range_count)]


def stage_inputs(
    inputs: Inputs, engine: Engine, staging_directory: Location, timer: StageTimer
) -> ShuffledInput[StagedFiles]:
    with timer.measure_stage("split"):
        return _split_inputs(inputs, engine, staging_directory)


def _split_inputs(inputs: Inputs, engine: Engine, staging_directory: Location) -> ShuffledInput[StagedFiles]:
    columns = inputs.columns
    staging = Staging(staging_directory, max(1, math.ceil(inputs.sales.row_count / ROWS_PER_BUCKET)))
    staging.write_start_marker()

    reader = inputs.sales.reader
    labels = tuple(name for name in inputs.labels if name in reader.schema.names)
    splitter = TableSplitter(reader, columns, inputs.sales_values, columns.layout.where, staging, label_columns=labels)
    sales_splits = split_table("sales", inputs.sales, splitter, engine, inputs.fingerprint)
    calendar, time_histogram = infer_calendar(sales_splits, inputs)

    plan_splits = []
    if inputs.plan is not None:
        splitter = TableSplitter(inputs.plan.reader, columns, inputs.plan_values, None, staging, calendar)
        plan_splits = split_table("plan", inputs.plan, splitter, engine, inputs.fingerprint)
    listing_files = []
    for snapshot, listing_splitter in inputs.listings:
        listing_files += _split_listing(snapshot, listing_splitter, staging, calendar, engine)

    files = StagedFiles(
        staging,
        sales_files=tuple(split.file for split in sales_splits),
        plan_files=tuple(split.file for split in plan_splits),
        listing_files=tuple(listing_files),
    )
    return ShuffledInput(
        source=files,
        map_shards=partial(files.map_shards, engine),
        calendar=calendar,
        time_histogram=time_histogram,
        row_count=sum(split.row_count for split in sales_splits),
        min_shard_count=math.ceil(sum(split.row_count for split in sales_splits + plan_splits) / MAX_SHARD_ROWS),
    )


def split_table(
    file_prefix: str, snapshot: Snapshot, splitter: TableSplitter, engine: Engine, fingerprint: str
) -> list[SplitResult]:
    """Runs the split tasks of one table, reusing those that an earlier run with the same `fingerprint` completed."""
    tasks = _build_tasks(file_prefix, snapshot, column_count=1 + len(splitter.value_columns))
    markers = MarkerStore.open(SplitMarker, splitter.staging.directory, fingerprint)
    splits = []
    if tasks:
        table_name = file_prefix.partition("-")[0]
        splits = engine.map(partial(_run_split_task, splitter, markers), tasks, f"reading the {table_name}")
    require_unchanged(snapshot)
    return splits


def _split_listing(
    snapshot: Snapshot, splitter: ListingSplitter, staging: Staging, calendar: Calendar, engine: Engine
) -> list[str]:
    file_prefix = "planned" if splitter.is_plan else "items"
    tasks = _build_tasks(file_prefix, snapshot, column_count=LISTING_COLUMN_COUNT + len(splitter.label_columns))
    engine.map(partial(splitter, staging, calendar), tasks, "listing items")
    require_unchanged(snapshot)
    return [file_name for file_name, _ in tasks]


def _build_tasks(file_prefix: str, snapshot: Snapshot, column_count: int) -> list[SplitTask]:
    slice_groups = snapshot.split_into_tasks(MAX_SPLIT_CELLS // column_count, MAX_SPLIT_FILES)
    return [(f"{file_prefix}-{index}.arrow", slices) for index, slices in enumerate(slice_groups)]


def _run_split_task(splitter: TableSplitter, markers: MarkerStore[SplitMarker], task: SplitTask) -> SplitResult:
    file_name = task[0]

    def copy_result(directory: Location, marker: SplitMarker) -> SplitResult:
        splitter.staging.copy(file_name, directory)
        timestamps, row_counts = np.array(marker.times, dtype=np.int64)
        return SplitResult(file_name, marker.rows, TimeHistogram(timestamps, row_counts), marker.zone)

    split = markers.load_completed_task(file_name, copy_result)
    if split is None:
        split = splitter(task)
    times = (split.time_histogram.times.tolist(), split.time_histogram.counts.tolist())
    markers.save(file_name, SplitMarker(split.row_count, times, split.zone))
    return split
