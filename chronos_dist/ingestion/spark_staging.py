"""Shuffles a DataFrame's rows by series in Spark itself, so that no shared directory is needed."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, functions
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from chronos_dist.engines.outcomes import capture_outcome
from chronos_dist.engines.spark import OUTCOME_SCHEMA, collect_results, serialize_outcome
from chronos_dist.ingestion.catalog import PREFERRED_SHARD_COUNT, ShuffledInput, infer_calendar
from chronos_dist.ingestion.file_staging import MAX_SPLIT_CELLS, ROWS_PER_BUCKET
from chronos_dist.ingestion.inputs import Inputs, build_column_selection, validate_inputs
from chronos_dist.series.columns import Columns
from chronos_dist.series.layout import Layout
from chronos_dist.series.shuffle.fragments import Shard, from_fragments
from chronos_dist.series.shuffle.split import SplitResult, split_rows
from chronos_dist.series.time.calendar import Calendar
from chronos_dist.storage.location import Location
from chronos_dist.storage.serialization import deserialize_table, serialize_table
from chronos_dist.storage.sources.snapshot import FileSlice, Reader, Snapshot
from chronos_dist.storage.staging import HashRange

SPLIT_RESULT_INDEX = -1  # instead of a bucket index: the row holds a SplitResult


@dataclass(frozen=True)
class StagedBuckets:
    """`frame` has the columns `index` (a bucket, that is a range of key hashes), `payload` (fragments) and `plan`."""

    frame: DataFrame
    bucket_count: int

    def transform_shards(
        self, function: Callable[[Iterator[Shard]], pa.Table], schema: StructType | str, shard_count: int
    ) -> DataFrame:
        """Calls `function` once per bucket, with an iterator over the shards of that bucket."""
        bucket_count = self.bucket_count
        shards_per_bucket = math.ceil(shard_count / bucket_count)

        def transform_bucket(rows: pa.Table) -> pa.Table:
            return function(_iterate_shards(rows, bucket_count, shards_per_bucket))

        # Without an explicit partition count, Spark would coalesce these few rows into few tasks.
        partitioned = self.frame.repartition(bucket_count, "index")
        return partitioned.groupBy("index").applyInArrow(lambda rows: transform_bucket(rows), schema)

    def map_shards[Result](self, function: Callable[[Shard], Result], shard_count: int, label: str) -> list[Result]:
        def map_bucket(shards: Iterator[Shard]) -> pa.Table:
            return pa.Table.from_batches([serialize_outcome(0, capture_outcome(function, shard)) for shard in shards])

        return collect_results(self.transform_shards(map_bucket, OUTCOME_SCHEMA, shard_count))


def open_frames(layout: Layout, sales: DataFrame, plan: DataFrame | None) -> Inputs:
    sales_snapshot = _describe_frame(layout, sales, "the frame")
    plan_snapshot = None if plan is None else _describe_frame(layout, plan, "the plan")
    return validate_inputs(layout, sales_snapshot, plan_snapshot)


def stage_frames(inputs: Inputs, sales: DataFrame, plan: DataFrame | None) -> ShuffledInput[StagedBuckets]:
    bucket_count = max(PREFERRED_SHARD_COUNT, math.ceil(inputs.sales.row_count / ROWS_PER_BUCKET))
    fragments, splits = _split_frame(sales, inputs.columns, inputs.sales_values, None, bucket_count)
    fragments = fragments.withColumn("plan", functions.lit(False))
    calendar, time_histogram = infer_calendar(splits, inputs)
    if plan is not None:
        plan_fragments, _ = _split_frame(plan, inputs.columns, inputs.plan_values, calendar, bucket_count)
        fragments = fragments.union(plan_fragments.withColumn("plan", functions.lit(True)))
    buckets = StagedBuckets(fragments, bucket_count)
    row_count = sum(split.row_count for split in splits)
    return ShuffledInput(buckets, buckets.map_shards, calendar, time_histogram, row_count, min_shard_count=1)


def _describe_frame(layout: Layout, frame: DataFrame, name: str) -> Snapshot:
    """Returns a snapshot with the schema and row count of `frame`, for validation only."""
    selected_names = build_column_selection(layout).select_columns(frame.columns)
    selected_schema = StructType([column for column in frame.schema if column.name in selected_names])
    # The other columns are listed so that an error message can suggest them.
    other_fields = [(column, pa.null()) for column in frame.columns if column not in selected_names]
    schema = pa.schema([*to_arrow_schema(selected_schema, timezone="UTC"), *other_fields])
    return Snapshot(name, Reader(schema), [FileSlice(Location("", name), frame.count())])


def _split_frame(
    frame: DataFrame, columns: Columns, value_names: tuple[str, ...], calendar: Calendar | None, bucket_count: int
) -> tuple[DataFrame, list[SplitResult]]:
    names = (*columns.layout.keys, columns.layout.time, *value_names)
    quoted_names = ["`{}`".format(name.replace("`", "``")) for name in names]
    split_partition = partial(_split_partition, columns, value_names, calendar, bucket_count)
    staged = frame.select(*quoted_names).mapInArrow(lambda batches: split_partition(batches), OUTCOME_SCHEMA)
    with suppress(AnalysisException):  # a server without checkpoints reads the rows again for each pass
        staged = staged.localCheckpoint()  # Spark frees it with the last frame that uses it
    splits = collect_results(staged.where(f"index = {SPLIT_RESULT_INDEX}"))
    return staged.where(f"index != {SPLIT_RESULT_INDEX}"), splits


def _split_partition(
    columns: Columns,
    value_names: tuple[str, ...],
    calendar: Calendar | None,
    bucket_count: int,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for table in _concatenate_batches(batches, MAX_SPLIT_CELLS // (1 + len(value_names))):
        outcome = capture_outcome(lambda rows: split_rows("", rows, columns, value_names, calendar), table)
        if isinstance(outcome, Exception):
            yield serialize_outcome(SPLIT_RESULT_INDEX, outcome)
            return
        fragments, split = outcome
        yield serialize_outcome(SPLIT_RESULT_INDEX, split)
        payloads = [
            serialize_table(pa.table(HashRange(index, bucket_count).slice_rows(fragments)))
            for index in range(bucket_count)
        ]
        yield pa.record_batch({"index": range(bucket_count), "payload": payloads})


def _concatenate_batches(batches: Iterable[pa.RecordBatch], min_row_count: int) -> Iterator[pa.Table]:
    buffered = []
    row_count = 0
    for batch in batches:
        buffered.append(batch)
        row_count += len(batch)
        if row_count >= min_row_count:
            yield pa.Table.from_batches(buffered)
            buffered = []
            row_count = 0
    if row_count:
        yield pa.Table.from_batches(buffered)


def _iterate_shards(bucket_rows: pa.Table, bucket_count: int, shards_per_bucket: int) -> Iterator[Shard]:
    sales_fragments = []
    plan_fragments = []
    for row in bucket_rows.to_pylist():
        table = deserialize_table(row["payload"])
        fragments = next(iter(table.to_batches()), pa.RecordBatch.from_pylist([], table.schema))
        if row["plan"]:
            plan_fragments.append(fragments)
        else:
            sales_fragments.append(fragments)

    first_index = bucket_rows["index"][0].as_py() * shards_per_bucket
    for index in range(first_index, first_index + shards_per_bucket):
        hash_range = HashRange(index, bucket_count * shards_per_bucket)
        sales = pa.Table.from_batches([hash_range.slice_rows(fragments) for fragments in sales_fragments])
        plan = None
        if plan_fragments:
            plan = pa.Table.from_batches([hash_range.slice_rows(fragments) for fragments in plan_fragments])
        yield from_fragments(sales, plan)
