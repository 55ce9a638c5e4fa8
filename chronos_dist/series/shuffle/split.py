"""The map task of the split stage: reads slices of the input's files and writes one staging file of fragments."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from chronos_dist.series.columns import Columns
from chronos_dist.series.labels import read_labels
from chronos_dist.series.shuffle.fragments import to_fragments
from chronos_dist.series.shuffle.survey import has_target
from chronos_dist.series.time.calendar import MINUTE, Calendar
from chronos_dist.series.time.histogram import TimeHistogram
from chronos_dist.storage.sources.column_selection import references_column
from chronos_dist.storage.sources.snapshot import FileSlice, Reader
from chronos_dist.storage.sources.where import filter_rows
from chronos_dist.storage.staging import Staging

MAX_HISTOGRAM_SIZE = 100_000  # ten weeks of minutes: enough to infer the frequency and a typical day


@dataclass(frozen=True)
class SplitResult:
    file: str
    row_count: int
    time_histogram: TimeHistogram  # the rows with a target value, per minute
    zone: str | None


@dataclass(frozen=True)
class TableSplitter:
    reader: Reader
    columns: Columns
    value_columns: tuple[str, ...]
    where: str | None
    staging: Staging
    calendar: Calendar | None = None  # the input's calendar, when splitting another table such as the plan
    label_columns: tuple[str, ...] = ()

    def __call__(self, task: tuple[str, Sequence[FileSlice]]) -> SplitResult:
        file_name, file_slices = task
        self.staging.require_shared_storage()
        # The table isn't bound to a name here, so that split_rows can free it.
        fragments, result = split_rows(
            file_name,
            self._read_table(file_slices),
            self.columns,
            self.value_columns,
            self.calendar,
            self.label_columns,
        )
        self.staging.write(file_name, fragments)
        return result

    def _read_table(self, file_slices: Sequence[FileSlice]) -> pa.Table:
        layout = self.columns.layout
        return read_rows(
            self.reader, file_slices, [*layout.keys, layout.time, *self.value_columns, *self.label_columns], self.where
        )


def read_rows(reader: Reader, file_slices: Sequence[FileSlice], column_names: list[str], where: str | None) -> pa.Table:
    """Returns the rows that satisfy `where`, with `column_names` and the columns that `where` refers to."""
    filter_columns = [name for name in reader.schema.names if references_column(where, name)]
    required_columns = list(dict.fromkeys([*column_names, *filter_columns]))
    table = pa.concat_tables(reader.read(file_slice, required_columns) for file_slice in file_slices)
    return filter_rows(table, where) if where else table


def split_rows(
    file_name: str,
    table: pa.Table,
    columns: Columns,
    value_names: Sequence[str],
    calendar: Calendar | None,
    label_names: Sequence[str] = (),
) -> tuple[pa.RecordBatch, SplitResult]:
    """Returns the fragments of `table` and a summary of its rows."""
    ticks, zone = columns.read_ticks(table)
    if calendar is not None:
        ticks = calendar.convert_ticks(ticks, zone)
    keys = columns.read_keys(table)
    values = {name: columns.read_values(table, name) for name in value_names}
    labels = read_labels(table, label_names)
    del table
    tick_histogram = TimeHistogram.from_values(ticks[has_target(values, columns.layout.target, len(ticks))])
    minute_histogram = TimeHistogram.from_counts(tick_histogram.times // MINUTE * MINUTE, tick_histogram.counts)
    result = SplitResult(file_name, len(ticks), minute_histogram.take_last(MAX_HISTOGRAM_SIZE), zone)
    return to_fragments(keys, ticks, values, labels), result
