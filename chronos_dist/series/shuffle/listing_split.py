"""The map task that stages series metadata from the item table or the plan."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.series.batch import Ints
from chronos_dist.series.columns import Columns
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.keys import hash_keys, index_series
from chronos_dist.series.labels import find_latest_rows, read_labels
from chronos_dist.series.shuffle.fragments import KEYS_COLUMN, LABEL_PREFIX, to_key_struct
from chronos_dist.series.shuffle.listing import (
    END_COLUMN,
    FROM_PLAN_COLUMN,
    LAUNCH_COLUMN,
    NO_PREDECESSOR,
    PREDECESSOR_COLUMN,
)
from chronos_dist.series.shuffle.split import read_rows
from chronos_dist.series.time.calendar import DAY, NEVER, Calendar
from chronos_dist.storage.sources.csv_source import TextFormat
from chronos_dist.storage.sources.snapshot import FileSlice, Reader
from chronos_dist.storage.sources.time_text import ISO_FORMAT, parse_times
from chronos_dist.storage.staging import ID_COLUMN, Staging


@dataclass(frozen=True)
class ListingSplitter:
    """Reads file slices of the item table or the plan, and writes one staging file of metadata sorted by hash."""

    reader: Reader
    columns: Columns
    label_columns: tuple[str, ...]  # a label that this table lacks is written as null
    where: str | None
    launch_column: str | None
    end_column: str | None = None
    predecessor_columns: dict[str, str] = field(
        default_factory=dict
    )  # key column -> column with the predecessor's value
    text_format: TextFormat = field(default_factory=TextFormat)
    is_plan: bool = False  # the table is a plan, so only the earliest row of each series is kept

    def __call__(self, staging: Staging, calendar: Calendar, task: tuple[str, Sequence[FileSlice]]) -> None:
        file_name, file_slices = task
        staging.require_shared_storage()
        available_labels = [name for name in self.label_columns if name in self.reader.schema.names]
        date_columns = [name for name in (self.launch_column, self.end_column) if name]
        column_names = [*self.columns.layout.keys, *date_columns, *self.predecessor_columns.values(), *available_labels]
        table = read_rows(self.reader, file_slices, column_names, self.where)

        keys = self.columns.read_keys(table)
        launch_periods = self._read_periods(table, self.launch_column, calendar)
        series_indices, _, ids = index_series(keys)
        if self.is_plan:
            row_indices, _ = find_latest_rows(series_indices, -launch_periods, len(ids))
        else:
            row_indices = np.argsort(series_indices)
        table = table.take(row_indices)
        keys = keys.take(row_indices)

        labels = {name: _nullify_blanks(column) for name, column in read_labels(table, available_labels).items()}
        output_columns = {
            ID_COLUMN: ids[series_indices[row_indices]],
            KEYS_COLUMN: to_key_struct(keys),
            LAUNCH_COLUMN: launch_periods[row_indices],
            END_COLUMN: self._read_periods(table, self.end_column, calendar, use_end_of_day=True),
            PREDECESSOR_COLUMN: self._hash_predecessors(table, keys),
            FROM_PLAN_COLUMN: np.full(len(row_indices), self.is_plan),
        }
        for name in self.label_columns:
            output_columns[LABEL_PREFIX + name] = labels.get(name, pa.nulls(len(row_indices), pa.string()))
        staging.write(file_name, pa.record_batch(output_columns))

    def _read_periods(
        self, table: pa.Table, column_name: str | None, calendar: Calendar, use_end_of_day: bool = False
    ) -> Ints:
        """Returns the period of each row's time, or NEVER where it is null.

        With `use_end_of_day`, a date maps to the last period of its day in a sub-daily calendar.
        """
        periods = np.full(len(table), NEVER)
        if column_name is None or table[column_name].null_count == len(table):
            return periods
        times = table[column_name]
        if not pa.types.is_temporal(times.type):
            times = parse_times(
                times, column_name, self.text_format.time_format or ISO_FORMAT, self.text_format.config_section
            )
        time_reader = replace(self.columns, layout=replace(self.columns.layout, time=column_name))
        ticks, zone = time_reader.read_ticks(pa.table({column_name: times.drop_null()}))
        if use_end_of_day and calendar.is_sub_daily and zone is None and not (ticks % DAY).any():
            ticks = ticks + (DAY - 1)
        periods[times.is_valid().to_numpy()] = calendar.to_periods(calendar.convert_ticks(ticks, zone))
        return periods

    def _hash_predecessors(self, table: pa.Table, keys: pa.Table) -> Hashes:
        """Returns each row's predecessor id. Key columns that the table doesn't override keep the series' value."""
        predecessor_keys = dict(zip(keys.column_names, keys.columns, strict=True))
        has_predecessor = np.zeros(len(keys), dtype=bool)
        for key_name, column_name in self.predecessor_columns.items():
            overrides = _nullify_blanks(_cast_to_string(table[column_name]))
            series_values = predecessor_keys[key_name].cast(pa.string())
            # Whitespace is significant only where the series' key is padded too.
            is_padded = pc.not_equal(pc.utf8_trim_whitespace(series_values), series_values)
            overrides = pc.if_else(is_padded, overrides, pc.utf8_trim_whitespace(overrides))
            if pa.types.is_integer(predecessor_keys[key_name].type):
                # pandas writes 7 as 7.0 in an integer column that has nulls.
                overrides = pc.replace_substring_regex(overrides, r"\.0+$", "")
            has_predecessor |= overrides.is_valid().to_numpy(zero_copy_only=False)
            predecessor_keys[key_name] = pc.coalesce(overrides, series_values)
        return np.where(has_predecessor, hash_keys(self.columns.read_keys(pa.table(predecessor_keys))), NO_PREDECESSOR)


def _cast_to_string(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Casts to string, via int64 for integral floats: Arrow would format a 13-digit code with an exponent."""
    if pa.types.is_floating(column.type) and not (np.nan_to_num(column.to_numpy()) % 1).any():
        column = pa.chunked_array([pa.array(column.to_numpy(), from_pandas=True)]).cast(pa.int64(), safe=False)
    return column.cast(pa.string())


def _nullify_blanks(text: pa.ChunkedArray) -> pa.Array:
    return pc.if_else(pc.equal(pc.utf8_trim_whitespace(text), ""), None, text).combine_chunks()
