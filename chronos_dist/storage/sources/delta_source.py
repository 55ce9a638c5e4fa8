"""Opens a pinned version of a Delta table as a snapshot, whose Parquet files workers read directly."""

from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.snapshot import FileSlice, Reader, Snapshot, open_parquet
from chronos_dist.storage.types import get_logical_type

SUPPORTED_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",  # a variant column cannot be a key, time or value, so it is never read
    "variantType-preview",
}
UNSUPPORTED_PATH_CHARACTERS = set("[]^|\\%")  # delta-rs panics on these, or resolves a different directory


def is_delta_table(location: Location) -> bool:
    return (location / "_delta_log").exists()


def get_delta_uri(location: Location) -> str:
    """Returns the URI to pass to delta-rs. Raises InputError if the path has an unsupported character."""
    unsupported_characters = set(location.name) & UNSUPPORTED_PATH_CHARACTERS
    if unsupported_characters:
        raise InputError(
            f"the path of a Delta table cannot contain '{min(unsupported_characters)}': {location}. "
            "Rename the directory."
        )
    return location.uri


def open_delta(location: Location, version: int | None) -> Snapshot:
    """Returns a snapshot of `version`, or of the latest version if that is None."""
    try:
        table = DeltaTable(get_delta_uri(location), version=version)
        unsupported_features = set(table.protocol().reader_features or ()) - SUPPORTED_READER_FEATURES
        if unsupported_features:
            raise InputError(
                f"{location} uses the Delta feature {min(unsupported_features)}, which is not supported. "
                "Drop the feature, or copy the table without it."
            )
        return Snapshot(str(location), _create_reader(table), _list_file_slices(table, location), table.version())
    except DeltaError as error:
        description = "the Delta table" if version is None else f"version {version} (input.version) of"
        raise InputError(
            f"cannot open {description} {location}: {get_first_line(error)}. Check the table, or read a copy of it."
        ) from None


def _create_reader(table: DeltaTable) -> Reader:
    columns = pa.schema(table.schema().to_arrow())
    schema = pa.schema((column.name, get_logical_type(column.type)) for column in columns)
    mapping_mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    if mapping_mode == "id":
        field_ids = {column.name: int(column.metadata[b"delta.columnMapping.id"]) for column in columns}
        return Reader(schema, field_ids=field_ids)
    if mapping_mode == "name":
        names = {column.name: column.metadata[b"delta.columnMapping.physicalName"].decode() for column in columns}
        return Reader(schema, physical_names=names)
    return Reader(schema)


def _list_file_slices(table: DeltaTable, root: Location) -> list[FileSlice]:
    """Returns one slice per data file, sorted by path."""
    add_actions = pa.table(table.get_add_actions(flatten=True))
    if not len(add_actions):
        return []
    partition_columns = {
        name: add_actions[f"partition.{name}"].to_pylist() for name in table.metadata().partition_columns
    }
    has_deletion_vectors = "deletionVectors" in (table.protocol().reader_features or ())
    validity_bitmaps = _read_validity_bitmaps(table, root) if has_deletion_vectors else {}
    paths = add_actions["path"].to_pylist()
    row_counts = add_actions["num_records"].to_pylist()

    file_slices = []
    for index, (path, row_count) in enumerate(zip(paths, row_counts, strict=True)):
        file = _resolve_log_path(root, path)
        if row_count is None:  # file statistics are optional
            with open_parquet(file) as parquet_file:
                row_count = parquet_file.metadata.num_rows
        partition_values = {name: values[index] for name, values in partition_columns.items()}
        file_slices.append(FileSlice(file, row_count, partition_values, validity_bitmaps.pop(file, None)))
    if validity_bitmaps:
        unlisted_file = next(iter(validity_bitmaps))
        raise RuntimeError(f"a deletion vector belongs to {unlisted_file}, which the table does not list")
    return sorted(file_slices, key=lambda file_slice: file_slice.file.name)


def _read_validity_bitmaps(table: DeltaTable, root: Location) -> dict[Location, bytes]:
    """Returns, for each file that has a deletion vector, a bitmap in which deleted rows are 0."""
    bitmaps = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, selection_vector in zip(batch["filepath"].to_pylist(), batch["selection_vector"], strict=True):
            is_deleted = ~selection_vector.values.to_numpy(zero_copy_only=False)
            # Inverting after packing sets the padding bits to 1, so the rows after the vector's end remain valid.
            bitmaps[_resolve_log_path(root, path)] = (~np.packbits(is_deleted)).tobytes()
    return bitmaps


def _resolve_log_path(root: Location, path: str) -> Location:
    """Resolves a URI from the Delta log. It is relative to the table, or absolute in a shallow clone."""
    if path.startswith("file:"):
        return Location("", "/" + unquote(path.removeprefix("file:")).lstrip("/"))
    if "://" in path:
        encoded_location = Location.parse(path)
        return Location(encoded_location.store, unquote(encoded_location.name))
    return root / unquote(path)
