"""Detects whether a path is a Delta table, Parquet files or CSV files, and opens it as a snapshot."""

import re
from dataclasses import replace

from chronos_dist.errors import InputError
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.csv_source import TextFormat, open_csv
from chronos_dist.storage.sources.delta_source import is_delta_table, open_delta
from chronos_dist.storage.sources.parquet_source import open_parquet_files
from chronos_dist.storage.sources.snapshot import FileSignature, Snapshot

CSV_PATTERN = re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|zst))?$", re.IGNORECASE)
PARQUET_PATTERN = re.compile(r"(\.(parquet|parq|pq)|/[^./]*)$", re.IGNORECASE)  # Hive and Athena write no suffix
DOCUMENTATION_PATTERN = re.compile(r"/(readme|licen[cs]e)[^/]*$", re.IGNORECASE)
HIDDEN_PATTERN = re.compile(r"(^|/)(\.|_[^/=]*(/|$))")  # such as .crc and _SUCCESS, but not the partition _id=1
UNSUPPORTED_FORMAT_PATTERNS = {
    "Iceberg": re.compile(r"metadata/.*\.metadata\.json"),
    "Hudi": re.compile(r"\.hoodie/.*"),
}


def open_source(
    path: str, version: int | None, selection: ColumnSelection, text_format: TextFormat, copy_directory: Location
) -> Snapshot:
    """Returns a snapshot of the table at `path`. CSV input is copied to Parquet files in `copy_directory`."""
    location = Location.parse(path).require_accessible()
    if not location.exists():
        raise InputError(
            f"there is no table at {location}. Pass the path of a Delta table, or of Parquet or CSV files."
        )
    is_single_file = location.get_info().is_file
    if not is_single_file and is_delta_table(location):
        return open_delta(location, version)
    if version is not None:
        raise InputError(f"{location} is not a Delta table, so it has no versions. Remove input.version.")

    files = [location] if is_single_file else _list_data_files(location)
    file_signatures = _read_file_signatures(location, files)
    csv_files = [file for file in files if CSV_PATTERN.search(file.name)]
    if not csv_files:
        snapshot = open_parquet_files(location, files, selection)
    elif len(csv_files) == len(files):
        snapshot = open_csv(location, files, selection, text_format, copy_directory)
    else:
        raise InputError(
            f"{location} contains both Parquet files and text files, such as {csv_files[0]}. Use one format."
        )
    return replace(snapshot, file_signatures=file_signatures)


def read_source_signature(path: str) -> object:
    """Returns a value that changes when the table at `path` changes. It reads only file metadata."""
    location = Location.parse(path).require_accessible()
    if location.get_info().is_file:
        return _read_file_signatures(location, [location])
    directory = location / "_delta_log" if is_delta_table(location) else location
    return {name: (info.size, info.mtime_ns) for name, info in directory.list_files().items()}


def require_unchanged(snapshot: Snapshot) -> None:
    """Raises InputError if a file changed since the snapshot was opened. Only Delta tables have pinned versions."""
    if not snapshot.file_signatures:
        return
    current_signatures = _read_file_signatures(Location.parse(snapshot.name), list(snapshot.file_signatures))
    for file, signature in snapshot.file_signatures.items():
        if current_signatures[file] != signature:
            raise InputError(f"{file} changed while it was being read. Rerun after it is written, or use Delta.")


def _read_file_signatures(root: Location, files: list[Location]) -> dict[Location, FileSignature | None]:
    """Returns the signature of each file, or None for a file that does not exist."""
    infos = (
        {root: root.get_info()} if files == [root] else {root / name: info for name, info in root.list_files().items()}
    )
    return {file: (infos[file].size, infos[file].mtime_ns) if file in infos else None for file in files}


def _list_data_files(directory: Location) -> list[Location]:
    """Returns the Parquet and CSV files under `directory`, sorted by path.

    It rejects the directories of table formats, whose files also contain deleted rows.
    """
    _reject_delta_partition(directory)
    relative_paths = sorted(directory.list_files())
    _reject_table_metadata(directory, relative_paths)
    visible_files = [directory / path for path in relative_paths if not HIDDEN_PATTERN.search(path)]
    data_files = [file for file in visible_files if _is_data_file(file)]
    if not data_files:
        raise InputError(f"{directory} contains no Delta table, Parquet file or CSV file. Check the path.")
    return data_files


def _is_data_file(file: Location) -> bool:
    if DOCUMENTATION_PATTERN.search(file.name):
        return False
    return bool(CSV_PATTERN.search(file.name) or PARQUET_PATTERN.search(file.name))


def _reject_delta_partition(directory: Location) -> None:
    ancestor = directory
    while "=" in ancestor.basename:
        ancestor = ancestor.parent
        if is_delta_table(ancestor):
            raise InputError(
                f"{directory} is part of the Delta table {ancestor}. Pass that path, and filter rows with `where`."
            )


def _reject_table_metadata(directory: Location, relative_paths: list[str]) -> None:
    for format_name, pattern in UNSUPPORTED_FORMAT_PATTERNS.items():
        if any(pattern.fullmatch(path) for path in relative_paths):
            raise InputError(f"{directory} is a table in {format_name} format. Copy it to Delta or Parquet.")
    for path in relative_paths:
        if "/_delta_log/" in path:
            nested_table = directory / path.partition("/_delta_log/")[0]
            raise InputError(
                f"{directory} is not a table, but contains the Delta table {nested_table}. Pass the path of one table."
            )
