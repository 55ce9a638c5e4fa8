"""Publishes a run to several Delta tables, although Delta has no multi-table transaction.

1. The run writes a manifest of its data files to `_pending/`.
2. It commits to the primary table. This is the commit point: from here on, the run is published.
3. It commits to the secondary tables, appends its row to `runs`, and deletes the manifest.

If the run fails after step 2, the next process that finds the manifest performs step 3.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TypedDict

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError
from pydantic import TypeAdapter
from tenacity import RetryError, TryAgain

from chronos_dist.errors import InputError, RunError
from chronos_dist.storage.location import Location
from chronos_dist.storage.retry import create_retry_policy
from chronos_dist.storage.serialization import decode_table_base64, encode_table_base64
from chronos_dist.storage.sources.delta_source import get_delta_uri, is_delta_table
from chronos_dist.storage.tables import (
    PARTITION_COLUMNS,
    DataFile,
    OutputTable,
    PartitionKey,
    build_partition_filters,
    read_all_rows,
)

RUNS_TABLE = "runs"
FORECAST_TABLES = ("forecasts", "skipped", "totals", "lead_times", "analogs", "top_sellers")
OUTPUT_TABLES = (
    *FORECAST_TABLES,
    RUNS_TABLE,
    "scores",
    "breakdowns",
    "worst_misses",
    "launch_scores",
    "accuracy",
    "trainings",
    "embeddings",
)
PENDING_DIRECTORY = "_pending"
MAX_COMMIT_ATTEMPTS = 5
MANIFEST_EXPIRY_SECONDS = 24 * 3600  # a live run commits within seconds of writing its manifest


class PublishConflictError(RunError):
    """A concurrent run published the same job and origin first."""


class _TableJson(TypedDict):
    schema: str  # an empty table, as base64 Arrow IPC
    files: list[DataFile]


class _ManifestJson(TypedDict):
    """The stored format of a manifest. Its keys include the field names of PartitionKey and DataFile."""

    run_id: str
    slots: list[PartitionKey]
    tables: dict[str, _TableJson]
    record: str  # the row for `runs`, as base64 Arrow IPC


_MANIFEST_ADAPTER = TypeAdapter(_ManifestJson)


@dataclass(frozen=True)
class Manifest:
    """Everything that another process needs to finish publishing a run."""

    run_id: str
    partition_keys: list[PartitionKey]
    schemas: dict[str, pa.Schema]  # by table name, with the primary table first
    files: dict[str, list[DataFile]]  # by table name
    run_row: pa.Table  # the row to append to `runs`

    @property
    def primary_table_name(self) -> str:
        return next(iter(self.schemas))

    @property
    def secondary_table_names(self) -> list[str]:
        return list(self.schemas)[1:]

    def to_json(self) -> bytes:
        tables = {
            name: _TableJson(schema=encode_table_base64(schema.empty_table()), files=self.files[name])
            for name, schema in self.schemas.items()
        }
        document = _ManifestJson(
            run_id=self.run_id, slots=self.partition_keys, tables=tables, record=encode_table_base64(self.run_row)
        )
        return _MANIFEST_ADAPTER.dump_json(document)

    @classmethod
    def from_json(cls, content: bytes) -> "Manifest":
        document = _MANIFEST_ADAPTER.validate_json(content)
        return cls(
            run_id=document["run_id"],
            partition_keys=document["slots"],
            schemas={name: decode_table_base64(table["schema"]).schema for name, table in document["tables"].items()},
            files={name: table["files"] for name, table in document["tables"].items()},
            run_row=decode_table_base64(document["record"]),
        )


@dataclass(frozen=True)
class Output:
    """The directory of Delta tables at a job's `output.path`."""

    directory: Location

    @classmethod
    def from_path(cls, path: str) -> "Output":
        return cls(Location.parse(path).require_accessible())

    @classmethod
    def open_for_writing(cls, path: str) -> "Output":
        """Returns the output at `path`, after validating that Delta tables can be created under it."""
        location = Location.parse(path).require_accessible()
        get_delta_uri(location)  # raises on characters that Delta does not support
        if location.get_info().is_file or is_delta_table(location):
            raise InputError(
                f"output.path must be a directory for tables, but {location} is a file or a table itself. "
                "Use another path."
            )
        return cls(location)

    def get_table(self, name: str) -> OutputTable:
        return OutputTable(self.directory / name, has_variable_columns=name == "totals")

    def open_tables(self) -> dict[str, DeltaTable]:
        """Returns the output tables that exist, by name."""
        delta_tables = {}
        for name in OUTPUT_TABLES:
            delta_table = self.get_table(name).open()
            if delta_table is not None:
                delta_tables[name] = delta_table
        if not delta_tables:
            raise InputError(f"{self.directory} contains no output tables. Pass the output.path of a job that has run.")
        return delta_tables

    def read_runs(self) -> pa.Table | None:
        delta_table = self.get_table(RUNS_TABLE).open()
        return None if delta_table is None else read_all_rows(delta_table)

    def record_run(self, run_row: pa.Table) -> None:
        """Appends `run_row` to `runs`, unless its run_id is already there."""
        run_id = run_row["run_id"][0].as_py()

        def select_new_rows(existing_rows: pa.Table) -> pa.Table:
            return run_row[:0] if run_id in existing_rows["run_id"].to_pylist() else run_row

        self.get_table(RUNS_TABLE).append_serializable(run_row.schema, select_new_rows)

    def publish(self, manifest: Manifest) -> None:
        self._commit_primary(manifest)
        self._commit_secondary(manifest)

    def may_have_published(self, run_id: str) -> bool:
        """Returns whether the run may have passed its commit point, in which case its files must not be deleted."""
        if self._get_manifest_file(run_id).exists():
            return True
        run_rows = self.read_runs()
        if not run_rows:
            return False
        return len(run_rows.filter((pc.field("run_id") == run_id) & (pc.field("status") == "published"))) > 0

    def complete_pending(self) -> list[str]:
        """Finishes publishing the runs that failed after their commit point, and returns their ids."""
        pending_directory = self.directory / PENDING_DIRECTORY
        completed_run_ids = []
        for file_name, file_info in pending_directory.list_files().items():
            if not file_name.endswith(".json"):
                continue
            try:
                manifest = Manifest.from_json((pending_directory / file_name).read())
            except FileNotFoundError:  # its run finished after the directory was listed
                continue
            if self._is_current_run(manifest):
                self._commit_secondary(manifest)
                completed_run_ids.append(manifest.run_id)
            elif time.time() - file_info.mtime.timestamp() > MANIFEST_EXPIRY_SECONDS:
                self._get_manifest_file(manifest.run_id).delete()
        return completed_run_ids

    def _commit_primary(self, manifest: Manifest) -> None:
        """Writes the manifest and commits to the primary table, unless a concurrent run commits first."""
        name = manifest.primary_table_name
        output_table = self.get_table(name)
        delta_table = output_table.create_or_update(manifest.schemas[name], PARTITION_COLUMNS)
        previous_run_id = _get_partition_run_id(delta_table, manifest.partition_keys)
        self._get_manifest_file(manifest.run_id).write(manifest.to_json())

        def try_commit() -> bool:
            nonlocal delta_table
            with suppress(CommitFailedError):
                output_table.replace_partitions(delta_table, manifest.partition_keys, manifest.files[name])
                return True
            delta_table = output_table.create_or_update(manifest.schemas[name], PARTITION_COLUMNS)
            current_run_id = _get_partition_run_id(delta_table, manifest.partition_keys)
            if current_run_id == manifest.run_id:  # the commit succeeded, but the store's response was lost
                return True
            if current_run_id != previous_run_id:  # a concurrent run replaced the partition
                return False
            raise TryAgain  # the conflicting commit, such as a compaction, changed no rows

        with suppress(RetryError):
            if create_retry_policy(MAX_COMMIT_ATTEMPTS)(try_commit):
                return
        self._get_manifest_file(manifest.run_id).delete()
        raise PublishConflictError(f"another run changed {output_table.location} first, and this one was not published")

    def _commit_secondary(self, manifest: Manifest) -> None:
        """Commits to the secondary tables, records the run and deletes its manifest. It is idempotent."""
        for name in manifest.secondary_table_names:
            output_table = self.get_table(name)
            for attempt in create_retry_policy(MAX_COMMIT_ATTEMPTS, (CommitFailedError,), reraise=True):
                # Open the table before the check, so that a newer run's commit after the check causes a conflict.
                delta_table = output_table.create_or_update(manifest.schemas[name], PARTITION_COLUMNS)
                with attempt:
                    if self._is_current_run(manifest):
                        output_table.replace_partitions(delta_table, manifest.partition_keys, manifest.files[name])
        self.record_run(manifest.run_row)
        self._get_manifest_file(manifest.run_id).delete()

    def _is_current_run(self, manifest: Manifest) -> bool:
        """Returns whether the primary table contains the rows of the manifest's run."""
        delta_table = self.get_table(manifest.primary_table_name).open()
        if delta_table is None:
            return False
        return _get_partition_run_id(delta_table, manifest.partition_keys) == manifest.run_id

    def _get_manifest_file(self, run_id: str) -> Location:
        return self.directory / PENDING_DIRECTORY / f"{run_id}.json"


def _get_partition_run_id(delta_table: DeltaTable, partition_keys: list[PartitionKey]) -> str | None:
    """Returns the run_id in the last partition, or None if it is empty.

    It reads a row, because compaction replaces the file names that contain the run_id.
    """
    dataset = delta_table.to_pyarrow_dataset(file_pruning_predicate=build_partition_filters(partition_keys[-1:]))
    run_ids = dataset.head(1, columns=["run_id"], batch_readahead=0)["run_id"].to_pylist()
    return run_ids[0] if run_ids else None
