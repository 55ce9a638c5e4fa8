"""An output Delta table. Workers write its Parquet files, and the driver makes them visible in one commit."""

import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction
from tenacity import RetryError

from chronos_dist.errors import InputError
from chronos_dist.storage.location import Location
from chronos_dist.storage.retry import create_retry_policy
from chronos_dist.storage.sources.delta_source import get_delta_uri, is_delta_table
from chronos_dist.storage.types import get_logical_type

FORMAT_VERSION = "1"  # of the output tables, and of the registry and its files
FORMAT_PROPERTY = "chronos_dist.format"
MAX_CREATE_ATTEMPTS = 5
MAX_APPEND_ATTEMPTS = 50
PARTITION_COLUMNS = ["job", "origin"]
QUANTILE_COLUMN_PATTERN = re.compile(r"p\d+(_\d+)?")
SUPPORTED_WRITER_FEATURES = {"appendOnly", "invariants"}  # the features of Delta writer version 2


@dataclass(frozen=True)
class PartitionKey:
    """A (job, origin) partition, which is the unit that a run replaces. The field names are keys in manifests."""

    job: str
    origin: str  # serialized as a Delta partition value

    @classmethod
    def from_origin(cls, job: str, origin: date) -> "PartitionKey":
        return cls(job, f"{origin:%Y-%m-%d %H:%M:%S}" if isinstance(origin, datetime) else origin.isoformat())

    @property
    def column_values(self) -> dict[str, str]:
        return {"job": self.job, "origin": self.origin}

    @property
    def relative_path(self) -> str:
        """The partition's directory. Escaping may be lossy, because readers take the values from the Delta log."""
        return "/".join(f"{name}={re.sub('[^A-Za-z0-9_.-]', '_', value)}" for name, value in self.column_values.items())


@dataclass(frozen=True)
class DataFile:
    """A Parquet file that is ready to be committed. The field names are keys in manifests and markers."""

    origin: str
    path: str  # relative to the table
    size: int  # in bytes
    stats: str  # Delta's per-file statistics, as JSON


def build_partition_filters(partition_keys: Sequence[PartitionKey]) -> list[Any]:
    """Returns the Delta filters that select `partition_keys`, which must all have the same job."""
    return [("job", "=", partition_keys[0].job), ("origin", "in", [key.origin for key in partition_keys])]


def read_all_rows(delta_table: DeltaTable) -> pa.Table:
    return pa.table(delta_table.scan()).cast(pa.schema(delta_table.schema().to_arrow()))


def build_single_row_table(values: Sequence[Any], schema: pa.Schema) -> pa.Table:
    return pa.table([[value] for value in values], schema)


@dataclass(frozen=True)
class OutputTable:
    location: Location
    has_variable_columns: bool = False  # runs may write different columns, as `totals` does for different levels

    def open(self) -> DeltaTable | None:
        """Returns the latest version of the table, or None if it does not exist."""
        if not is_delta_table(self.location):
            return None
        try:
            delta_table = DeltaTable(get_delta_uri(self.location))
        except TableNotFoundError:  # a concurrent run is creating it
            return None
        format_version = delta_table.metadata().configuration.get(FORMAT_PROPERTY, FORMAT_VERSION)
        if format_version != FORMAT_VERSION:
            raise InputError(
                f"{self.location} has format {format_version}, but this release supports format {FORMAT_VERSION}. "
                "Upgrade chronos-dist."
            )
        return delta_table

    def write_file(self, partition_key: PartitionKey, file_stem: str, rows: pa.Table) -> DataFile:
        """Writes a Parquet file, which readers do not see until it is committed."""
        path = f"{partition_key.relative_path}/{file_stem}.parquet"
        with (self.location / path).create() as stream:
            pq.write_table(rows, stream, compression="snappy", store_schema=False)
            return DataFile(partition_key.origin, path, stream.tell(), _compute_file_statistics(rows))

    def delete_uncommitted_files(
        self, partition_keys: Sequence[PartitionKey] | None, run_id: str, retained_files: Sequence[DataFile] = ()
    ) -> None:
        """Deletes a run's uncommitted files.

        With `partition_keys`, it searches those partitions and retains only the files passed in. Without, it searches
        the entire table and retains the files in the Delta log.
        """
        delta_table = None if partition_keys else self.open()
        if delta_table is None:
            retained_paths = [file.path for file in retained_files]
        else:
            retained_paths = pa.table(delta_table.get_add_actions())["path"].to_pylist()
        stored_files = self._get_file_sizes(partition_keys) if partition_keys else self.location.list_files()
        for path in stored_files.keys() - retained_paths:
            file = self.location / path
            if file.basename.startswith(f"{run_id}-"):
                file.delete()

    def validate_schema(self, schema: pa.Schema) -> None:
        """Raises InputError if files with `schema` cannot be added. Delta's low-level commit does not validate this."""
        get_delta_uri(self.location)  # raises on characters that Delta does not support
        delta_table = self.open()
        if delta_table is not None:
            self._validate_compatibility(delta_table, schema)

    def create_or_update(self, schema: pa.Schema, partition_columns: list[str]) -> DeltaTable:
        """Returns the latest version of the table, after creating it or adding the columns of `schema` it lacks."""

        def try_create_or_update() -> DeltaTable:
            delta_table = self.open() or DeltaTable.create(
                get_delta_uri(self.location),
                schema,
                mode="error",
                partition_by=partition_columns,
                configuration={FORMAT_PROPERTY: FORMAT_VERSION},
                raise_if_key_not_exists=False,
            )
            self._validate_compatibility(delta_table, schema)
            existing_names = {column.name for column in delta_table.schema().fields}
            new_columns = [column for column in schema if column.name not in existing_names]
            if new_columns:
                delta_table.alter.add_columns(Schema.from_arrow(pa.schema(new_columns)).fields)
            return delta_table

        # A concurrent run may create or alter the table between the read and the commit.
        return create_retry_policy(MAX_CREATE_ATTEMPTS, (DeltaError,), reraise=True)(try_create_or_update)

    def append_serializable(self, schema: pa.Schema, build_rows: Callable[[pa.Table], pa.Table]) -> pa.Table:
        """Appends and returns `build_rows(existing_rows)`, with no other commit between the read and the append."""
        # Delta's built-in retry would append the same rows on top of a concurrent commit.
        commit_properties = CommitProperties(max_commit_retries=0)
        try:
            for attempt in create_retry_policy(MAX_APPEND_ATTEMPTS, (CommitFailedError,)):
                delta_table = self.create_or_update(schema, [])
                new_rows = build_rows(read_all_rows(delta_table))
                with attempt:
                    if len(new_rows):
                        write_deltalake(delta_table, new_rows, mode="append", commit_properties=commit_properties)
        except RetryError as error:
            raise RuntimeError(
                f"appending to {self.location} conflicted with other writers {MAX_APPEND_ATTEMPTS} times"
            ) from error
        return new_rows

    def replace_partitions(
        self, delta_table: DeltaTable, partition_keys: Sequence[PartitionKey], files: list[DataFile]
    ) -> None:
        """Replaces the contents of the partitions with `files` in one commit.

        Raises CommitFailedError if another commit has changed one of the partitions since `delta_table` was opened.
        """
        stored_sizes = self._get_file_sizes(partition_keys)
        for file in files:
            if stored_sizes.get(file.path) != file.size:
                raise RuntimeError(f"{self.location / file.path} is missing or truncated, so it was not published")
        job = partition_keys[0].job
        timestamp_ms = int(time.time() * 1000)
        actions = [
            AddAction(
                file.path, file.size, PartitionKey(job, file.origin).column_values, timestamp_ms, True, file.stats
            )
            for file in files
        ]
        delta_table.create_write_transaction(
            list(actions), "overwrite", delta_table.schema(), PARTITION_COLUMNS, build_partition_filters(partition_keys)
        )

    def _get_file_sizes(self, partition_keys: Sequence[PartitionKey]) -> dict[str, int]:
        """Returns the size of every file in the partitions, committed or not, by path relative to the table."""
        sizes = {}
        for key in partition_keys:
            for file_name, file_info in (self.location / key.relative_path).list_files().items():
                sizes[f"{key.relative_path}/{file_name}"] = file_info.size
        return sizes

    def _validate_compatibility(self, delta_table: DeltaTable, schema: pa.Schema) -> None:
        if not _has_supported_protocol(delta_table):
            raise InputError(
                f"{self.location} uses Delta features that this writer does not support, such as column "
                "mapping, deletion vectors or constraints. Drop them, or use another output.path."
            )
        table_columns = _describe_non_quantile_columns(pa.schema(delta_table.schema().to_arrow()))
        job_columns = _describe_non_quantile_columns(schema)
        if self.has_variable_columns:
            compared_names = table_columns.keys() & job_columns.keys()
        else:
            compared_names = table_columns.keys() | job_columns.keys()
        mismatched_names = sorted(name for name in compared_names if table_columns.get(name) != job_columns.get(name))
        if mismatched_names:
            table_description = ", ".join(table_columns[name] for name in mismatched_names if name in table_columns)
            job_description = ", ".join(job_columns[name] for name in mismatched_names if name in job_columns)
            raise InputError(
                f"{self.location} has the columns ({table_description}) where this job writes ({job_description}). "
                "Use another output.path, or the keys and time of that table."
            )


def _has_supported_protocol(delta_table: DeltaTable) -> bool:
    protocol = delta_table.protocol()
    if protocol.min_reader_version > 1:
        return False
    if protocol.min_writer_version <= 2:
        return True
    if not protocol.writer_features:  # writer versions 3 to 6 imply features without listing them
        return False
    return set(protocol.writer_features) <= SUPPORTED_WRITER_FEATURES


def _describe_non_quantile_columns(schema: pa.Schema) -> dict[str, str]:
    """Returns each column's name and type as text, by lowercase name, because Delta names are case-insensitive."""
    return {
        column.name.lower(): f"{column.name} {get_logical_type(column.type)}"
        for column in schema
        if not QUANTILE_COLUMN_PATTERN.fullmatch(column.name)
    }


def _compute_file_statistics(rows: pa.Table) -> str:
    """Returns Delta's statistics JSON. Readers skip files by its bounds on string, integer and temporal columns."""
    min_values: dict[str, Any] = {}
    max_values: dict[str, Any] = {}
    for column in rows.schema:
        if pa.types.is_string(column.type) or pa.types.is_integer(column.type) or pa.types.is_temporal(column.type):
            bounds = pc.min_max(rows[column.name]).as_py()
            if bounds["min"] is not None:
                min_values[column.name] = bounds["min"]
                max_values[column.name] = bounds["max"]
    statistics = {
        "numRecords": len(rows),
        "minValues": min_values,
        "maxValues": max_values,
        "nullCount": {name: rows[name].null_count for name in rows.column_names},
    }
    return json.dumps(statistics, default=lambda timestamp: timestamp.isoformat())
