"""Opens Parquet files as a snapshot, including the columns of Hive-style partition directories."""

import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pyarrow as pa

from chronos_dist.errors import InputError, format_suggestion, get_first_line
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.snapshot import FileSlice, Reader, Snapshot, open_parquet
from chronos_dist.storage.types import get_logical_type

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
INTEGER_PARTITION_PATTERN = re.compile(rf"0|-?[1-9][0-9]{{0,17}}|{NULL_PARTITION}")  # "007" remains a string
OBJECT_STORE_THREAD_COUNT = 16


def open_parquet_files(root: Location, files: list[Location], selection: ColumnSelection) -> Snapshot:
    with ThreadPoolExecutor(OBJECT_STORE_THREAD_COUNT if root.store else 1) as executor:
        footers = list(executor.map(_read_footer, files))
    partition_types, values_by_file = parse_hive_partitions(root, files)

    file_by_schema = {}
    file_slices = []
    for file, (schema, row_count), partition_values in zip(files, footers, values_by_file, strict=True):
        file_by_schema[schema] = file
        file_slices.append(FileSlice(file, row_count, partition_values))

    # Unselected columns keep the null type, so that files may differ in them.
    column_types = {name: pa.null() for schema in file_by_schema for name in schema.names}
    stored_names = [name for name in column_types if name not in partition_types]
    for name in selection.select_columns(stored_names):
        column_types[name] = _unify_column_type(name, file_by_schema)
    return Snapshot(str(root), Reader(pa.schema(column_types | partition_types)), file_slices)


def parse_hive_partitions(
    root: Location, files: list[Location]
) -> tuple[dict[str, pa.DataType], list[dict[str, object]]]:
    """Returns the column types of the `name=value` directories under `root`, and the values for each file."""
    segments_by_file = [_parse_partition_segments(root, file) for file in files]
    for file, segments in zip(files, segments_by_file, strict=True):
        if segments.keys() != segments_by_file[0].keys():
            raise InputError(f"{file} and {files[0]} have different partition columns in their paths. Move one.")
    column_types = {}
    for name in segments_by_file[0]:
        is_integer = all(INTEGER_PARTITION_PATTERN.fullmatch(segments[name]) for segments in segments_by_file)
        column_types[name] = pa.int64() if is_integer else pa.string()
    values_by_file = [
        {name: _parse_partition_value(text, column_types[name]) for name, text in segments.items()}
        for segments in segments_by_file
    ]
    return column_types, values_by_file


def _parse_partition_segments(root: Location, file: Location) -> dict[str, str]:
    segments = {}
    for directory_name in file.parent.name[len(root.name) :].split("/"):
        if "=" in directory_name:
            name, _, value = directory_name.partition("=")
            segments[unquote(name)] = unquote(value)
    return segments


def _parse_partition_value(text: str, data_type: pa.DataType) -> object:
    if text == NULL_PARTITION:
        return None
    return int(text) if data_type == pa.int64() else text


def _read_footer(file: Location) -> tuple[pa.Schema, int]:
    """Returns the file's schema and row count."""
    with open_parquet(file) as parquet_file:
        schema = pa.schema((column.name, get_logical_type(column.type)) for column in parquet_file.schema_arrow)
        return schema, parquet_file.metadata.num_rows


def _unify_column_type(name: str, file_by_schema: dict[pa.Schema, Location]) -> pa.DataType:
    """Returns the type to which the column can be promoted in every file."""
    for schema, file in file_by_schema.items():
        if name not in schema.names:
            raise InputError(
                f"{file} has no column '{name}', which other files have. {format_suggestion(name, schema.names)}"
            )
    try:
        column_schemas = [pa.schema([schema.field(name)]) for schema in file_by_schema]
        return pa.unify_schemas(column_schemas, promote_options="permissive")[0].type
    except pa.ArrowException as error:
        raise InputError(
            f"the files have incompatible types for column '{name}' ({get_first_line(error)}). "
            "Write them with one type."
        ) from None
