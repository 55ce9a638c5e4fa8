"""Opens CSV files as a snapshot.

One pass copies the selected columns to Parquet as strings and profiles their values. The profiles determine one
decimal mark and one time format for all files, which the workers apply when they read the copies.
"""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from chronos_dist.errors import InputError, format_suggestion, get_first_line
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.number_text import (
    NumberProfile,
    create_invalid_number_error,
    infer_decimal_mark,
    parse_numbers,
)
from chronos_dist.storage.sources.parquet_source import parse_hive_partitions
from chronos_dist.storage.sources.snapshot import Converter, FileSlice, Reader, Snapshot
from chronos_dist.storage.sources.time_text import infer_time_format, parse_times

DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_LINES = 50
BLOCK_BYTES = 2**24


@dataclass(frozen=True)
class TextFormat:
    """The job's settings for parsing text. A setting that is None is inferred from the data."""

    encoding: str = "utf-8"
    decimal: str | None = None
    time_format: str | None = None
    config_section: str = "input"  # the config section of these settings, for error messages


@dataclass(frozen=True)
class CsvHeader:
    line_index: int
    delimiter: str
    column_names: list[str]


class _ColumnProfiler:
    """Accumulates, block by block, the information from which column types and formats are inferred."""

    def __init__(self, selection: ColumnSelection, column_names: list[str]) -> None:
        non_numeric_names = {*selection.keys, *selection.times, *selection.labels}
        non_numeric_names -= {*selection.numbers, *selection.covariates}
        self.number_profiles = {name: NumberProfile() for name in column_names if name not in non_numeric_names}
        self.distinct_times = {name: pa.array([], pa.string()) for name in selection.times if name in column_names}

    def update(self, block: pa.Table) -> None:
        for name, profile in self.number_profiles.items():
            profile.update(block[name])
        for name, distinct_values in self.distinct_times.items():
            self.distinct_times[name] = pc.unique(pa.chunked_array([distinct_values, *block[name].chunks]))


def open_csv(
    root: Location, files: list[Location], selection: ColumnSelection, text_format: TextFormat, copy_directory: Location
) -> Snapshot:
    partition_types, values_by_file = parse_hive_partitions(root, files)
    headers = [_find_header(file, selection, text_format) for file in files]
    column_names = [name for name in headers[0].column_names if name not in partition_types]
    selected_names = selection.select_columns(column_names)

    profiler = _ColumnProfiler(selection, selected_names)
    copy_schema = pa.schema((name, pa.string()) for name in selected_names)
    file_slices = []
    for index, (file, header, partition_values) in enumerate(zip(files, headers, values_by_file, strict=True)):
        parquet_copy = copy_directory / f"{index}.parquet"
        row_count = 0
        with parquet_copy.create() as stream, pq.ParquetWriter(stream, copy_schema) as writer:
            for block in _read_blocks(file, header, selected_names, text_format):
                writer.write_table(block)
                profiler.update(block)
                row_count += len(block)
        file_slices.append(FileSlice(parquet_copy, row_count, partition_values))

    numeric_profiles = _select_numeric_columns(profiler.number_profiles, selection)
    decimal_mark = text_format.decimal or infer_decimal_mark(numeric_profiles, headers[0].delimiter)
    converters: dict[str, Converter] = {
        name: partial(parse_numbers, column_name=name, decimal_mark=decimal_mark) for name in numeric_profiles
    }
    column_types = {name: pa.float64() if name in numeric_profiles else pa.string() for name in column_names}
    column_types |= partition_types
    for name, converter in _create_time_converters(profiler.distinct_times, text_format).items():
        converters[name] = converter
        column_types[name] = converter(profiler.distinct_times[name]).type  # also validates every value
    return Snapshot(str(root), Reader(pa.schema(column_types), converters=converters), file_slices)


def _select_numeric_columns(profiles: dict[str, NumberProfile], selection: ColumnSelection) -> dict[str, NumberProfile]:
    """Returns the profiles of the columns to parse as numbers."""
    numeric_profiles = {}
    for name, profile in profiles.items():
        # A non-numeric value in a covariate with fractional numbers is a data error, not a category.
        must_be_numeric = name in selection.numbers or (name in selection.covariates and profile.has_fractions)
        if must_be_numeric and not profile.valid_decimal_marks:
            raise create_invalid_number_error(name, profile.least_numeric_value)
        if must_be_numeric or (profile.valid_decimal_marks and not profile.has_leading_zeros):
            numeric_profiles[name] = profile
    return numeric_profiles


def _create_time_converters(distinct_times: dict[str, pa.Array], text_format: TextFormat) -> dict[str, Converter]:
    """Returns a converter for each time column. All of them use the same format."""
    if not any(len(values) for values in distinct_times.values()):
        return {}
    time_format = text_format.time_format or infer_time_format(
        pa.concat_arrays(distinct_times.values()), "' or '".join(distinct_times), text_format.config_section
    )
    return {
        name: partial(parse_times, column_name=name, time_format=time_format, config_section=text_format.config_section)
        for name in distinct_times
    }


def _find_header(file: Location, selection: ColumnSelection, text_format: TextFormat) -> CsvHeader:
    """Returns the first line, with its delimiter, that contains the most required column names."""
    candidates = []
    try:
        with io.TextIOWrapper(file.filesystem.open_input_stream(file.path), text_format.encoding) as stream:
            lines = [line.lstrip("\ufeff") for line in islice(stream, MAX_HEADER_SEARCH_LINES)]
        for line_index, line in enumerate(lines):
            for delimiter in DELIMITERS:
                fields = next(csv.reader([line], delimiter=delimiter))
                candidates.append(CsvHeader(line_index, delimiter, [field.strip() for field in fields]))
    except (ValueError, LookupError, OSError, csv.Error) as error:
        raise _create_read_error(file, error, text_format) from None
    if not candidates:
        raise InputError(f"{file} is empty. Remove it, or replace it with a file that has a header line and rows.")
    required_names = {*selection.keys, *selection.times, *selection.numbers}

    def score_header(header: CsvHeader) -> tuple[int, bool, int]:
        return len(required_names & set(header.column_names)), len(header.column_names) > 1, -header.line_index

    return max(candidates, key=score_header)


def _read_blocks(
    file: Location, header: CsvHeader, column_names: list[str], text_format: TextFormat
) -> Iterator[pa.Table]:
    """Yields blocks of the columns as strings, without blank rows."""
    for name in column_names:
        if name not in header.column_names:
            raise InputError(
                f"{file} has no column '{name}', which other files have. {format_suggestion(name, header.column_names)}"
            )
        if header.column_names.count(name) > 1:
            raise InputError(f"{file} has two columns named '{name}'. Rename one.")
    if not column_names:
        return
    try:
        blocks = pyarrow.csv.open_csv(
            file.filesystem.open_input_stream(file.path),
            pyarrow.csv.ReadOptions(
                column_names=header.column_names,
                skip_rows=header.line_index + 1,
                encoding=text_format.encoding,
                block_size=BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank_row
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(column_names, pa.string()), include_columns=column_names
            ),
        )
        for block in blocks:
            is_blank_row = reduce(pc.and_, (pc.equal(pc.utf8_trim_whitespace(column), "") for column in block.columns))
            yield pa.table(block.filter(pc.invert(is_blank_row)))
    except (ValueError, OSError) as error:
        if "Empty CSV file" not in str(error):  # a file with only a header is valid and has no rows
            raise _create_read_error(file, error, text_format) from None


def _skip_blank_row(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(DELIMITERS + " \x1a") else "skip"  # \x1a is the DOS end-of-file character


def _create_read_error(file: Location, error: Exception, text_format: TextFormat) -> InputError:
    return InputError(
        f"cannot read {file} as CSV: {get_first_line(error)}. Every row must have the header's number of fields. "
        f"Save the file as UTF-8, or set {text_format.config_section}.encoding (such as cp1252 or utf-16)."
    )
