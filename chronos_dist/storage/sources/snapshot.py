"""A snapshot is a fixed list of Parquet files that represents an input table. Workers read it in slices."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.storage.location import Location

type Converter = Callable[[pa.ChunkedArray], pa.ChunkedArray]
type FileSignature = tuple[int, int]  # size in bytes, modification time in nanoseconds


@dataclass(frozen=True)
class FileSlice:
    """A Parquet file, or consecutive row groups of one."""

    file: Location
    row_count: int
    partition_values: dict[str, object] = field(default_factory=dict)  # by partition column
    validity_bitmap: bytes | None = None  # one bit per row of the file, 0 for a deleted row
    row_group_indices: tuple[int, ...] | None = None  # None selects the entire file
    row_offset: int = 0  # the index in the file of the slice's first row


@dataclass(frozen=True)
class Reader:
    """Reads file slices with the table's schema. Every task receives a copy, so it excludes the file list."""

    schema: pa.Schema
    physical_names: dict[str, str] = field(default_factory=dict)  # Delta column mapping by name
    field_ids: dict[str, int] = field(default_factory=dict)  # Delta column mapping by id, which takes precedence
    converters: dict[str, Converter] = field(default_factory=dict)  # for columns that are stored as text

    def read(self, file_slice: FileSlice, column_names: Sequence[str]) -> pa.Table:
        """Returns the columns of `file_slice`, without deleted rows."""
        with open_parquet(file_slice.file) as parquet_file:
            data_column_names = [name for name in column_names if name not in file_slice.partition_values]
            stored_names = self._resolve_stored_names(parquet_file.schema_arrow, data_column_names)
            row_group_indices: Sequence[int] | None = file_slice.row_group_indices
            if row_group_indices is None:
                row_group_indices = range(parquet_file.num_row_groups)
            stored_table = parquet_file.read_row_groups(
                row_group_indices, list(stored_names.values()), use_threads=False
            )
            row_count = sum(parquet_file.metadata.row_group(index).num_rows for index in row_group_indices)

        columns = {}
        for name in column_names:
            if name in stored_names:
                columns[name] = self._convert_column(name, stored_table[stored_names[name]])
            else:  # a partition column, or a column that was added after the file was written
                value = pa.scalar(file_slice.partition_values.get(name), self.schema.field(name).type)
                columns[name] = pa.repeat(value, row_count)
        table = pa.table(columns)
        if file_slice.validity_bitmap is None:
            return table
        # unpackbits pads with zeros, so with inverted bits the rows after the bitmap's end are not deleted.
        deletion_bitmap = ~np.frombuffer(file_slice.validity_bitmap, dtype=np.uint8)
        deletion_flags = np.unpackbits(deletion_bitmap, count=file_slice.row_offset + row_count)
        return table.filter(deletion_flags[file_slice.row_offset :] == 0)

    def _resolve_stored_names(self, file_schema: pa.Schema, column_names: list[str]) -> dict[str, str]:
        """Maps the table's column names to those in the file, and omits the columns that the file lacks."""
        if self.field_ids:
            names_by_id = {
                int((column.metadata or {}).get(b"PARQUET:field_id", -1)): column.name for column in file_schema
            }
            if -1 in names_by_id:
                raise InputError(
                    "the table maps columns by id, but one of its files has no field ids. Rewrite the table."
                )
            return {
                name: names_by_id[self.field_ids[name]] for name in column_names if self.field_ids[name] in names_by_id
            }
        stored_names = {name: self.physical_names.get(name, name) for name in column_names}
        return {name: stored_name for name, stored_name in stored_names.items() if stored_name in file_schema.names}

    def _convert_column(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if name in self.converters:
            column = self.converters[name](column)
        data_type = self.schema.field(name).type
        return column.cast(data_type, safe=not pa.types.is_timestamp(data_type))


@dataclass(frozen=True)
class Snapshot:
    name: str
    reader: Reader
    file_slices: list[FileSlice]
    version: int | None = None  # only for a Delta table
    file_signatures: dict[Location, FileSignature | None] = field(default_factory=dict)  # only for plain files

    @property
    def identity(self) -> object:
        """A value that changes whenever the rows may have. A recreated Delta table repeats versions, but not files."""
        if self.file_signatures:
            return self.file_signatures
        return self.version, [(file_slice.file, file_slice.row_count) for file_slice in self.file_slices]

    @property
    def row_count(self) -> int:
        return sum(file_slice.row_count for file_slice in self.file_slices)

    def split_into_tasks(self, max_rows: int, max_files: int) -> list[list[FileSlice]]:
        """Groups the slices into tasks of at most `max_files` files and, where row groups allow, `max_rows` rows."""
        small_slices = []
        for file_slice in self.file_slices:
            if file_slice.row_count <= max_rows:
                small_slices.append(file_slice)
            else:
                small_slices.extend(_split_by_row_group(file_slice))
        return list(_group_slices(small_slices, max_rows, max_files))


@contextmanager
def open_parquet(file: Location) -> Iterator[pq.ParquetFile]:
    """Yields the open file, and converts errors from a missing or corrupt file to InputError."""
    try:
        with file.open() as stream:
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=bool(file.store))
    except FileNotFoundError:
        raise InputError(
            f"the input file {file} is missing. Put the input on storage that all workers share, "
            "and read a version that has not been vacuumed."
        ) from None
    except (pa.ArrowInvalid, OSError) as error:
        if file.store and isinstance(error, OSError):  # an object store error may be transient
            raise
        raise InputError(f"cannot read {file} as Parquet ({get_first_line(error)}). Replace or remove it.") from None


def _split_by_row_group(file_slice: FileSlice) -> Iterator[FileSlice]:
    with open_parquet(file_slice.file) as parquet_file:
        row_counts = [parquet_file.metadata.row_group(index).num_rows for index in range(parquet_file.num_row_groups)]
    row_offset = 0
    for index, row_count in enumerate(row_counts):
        yield replace(file_slice, row_count=row_count, row_group_indices=(index,), row_offset=row_offset)
        row_offset += row_count


def _group_slices(file_slices: list[FileSlice], max_rows: int, max_files: int) -> Iterator[list[FileSlice]]:
    group: list[FileSlice] = []
    group_row_count = 0
    for file_slice in file_slices:
        if group and (group_row_count + file_slice.row_count > max_rows or len(group) == max_files):
            yield group
            group = []
            group_row_count = 0
        group_row_count += file_slice.row_count
        if group and group[-1].file == file_slice.file:  # merged, so that the task reads the footer once
            group[-1] = _merge_adjacent_slices(group[-1], file_slice)
        else:
            group.append(file_slice)
    if group:
        yield group


def _merge_adjacent_slices(first: FileSlice, second: FileSlice) -> FileSlice:
    row_group_indices = (first.row_group_indices or ()) + (second.row_group_indices or ())
    return replace(first, row_count=first.row_count + second.row_count, row_group_indices=row_group_indices)
