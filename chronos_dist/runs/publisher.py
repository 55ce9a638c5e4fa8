"""Publishes a run's files atomically, or records why the run did not publish."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

import pyarrow as pa
from deltalake.exceptions import DeltaError

from chronos_dist.errors import RejectedError
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run, format_owner
from chronos_dist.runs.summary import RunSummary, build_runs_row, build_runs_schema, build_summary
from chronos_dist.storage.publishing import RUNS_TABLE, Manifest, Output
from chronos_dist.storage.staging_directory import delete_stale_runs, is_invalid_input_error
from chronos_dist.storage.tables import DataFile, PartitionKey

RUN_COLUMNS = ("run_id", "job", "origin")  # every output table ends with these


@dataclass(frozen=True)
class TableWriter:
    """Writes a run's Parquet files, on a worker or on the driver. They are invisible until the run is published."""

    output: Output
    run_id: str
    job_name: str

    def write_file(self, table_name: str, origin: date, rows: pa.Table, file_name: str = "all") -> DataFile:
        rows = rows.append_column("run_id", pa.repeat(self.run_id, len(rows)))
        partition = PartitionKey.from_origin(self.job_name, origin)
        return self.output.get_table(table_name).write_file(partition, f"{self.run_id}-{file_name}", rows)


def validate_schemas(
    output: Output, schemas: Mapping[str, pa.Schema], origin_type: pa.DataType
) -> dict[str, pa.Schema]:
    """Appends the run columns to each schema, and raises InputError if an existing table is incompatible."""
    runs_schema = build_runs_schema(origin_type)
    run_fields = [runs_schema.field(name) for name in RUN_COLUMNS]
    full_schemas = {name: pa.schema([*schema, *run_fields]) for name, schema in schemas.items()}
    for name, schema in {**full_schemas, RUNS_TABLE: runs_schema}.items():
        output.get_table(name).validate_schema(schema)
    return full_schemas


class Publisher:
    """Replaces the job's partitions at `origins`. The commit to the first table of `schemas` decides the outcome.

    If its `with` block raises, it discards the run's files or records the failure.
    """

    def __init__(self, run: Run, plan: RunPlan, schemas: Mapping[str, pa.Schema], origins: Sequence[date]) -> None:
        self.writer = TableWriter(run.output, run.run_id, run.job.name)
        self._run = run
        self._plan = plan
        self._schemas = validate_schemas(run.output, schemas, plan.window.calendar.time_type)
        self._partitions = [PartitionKey.from_origin(run.job.name, origin) for origin in origins]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        with suppress(OSError, DeltaError):  # the storage may be what failed, and the first error says more
            if not self._run.output.may_have_published(self._run.run_id):
                self._handle_failure(error)

    def publish(self, files: Mapping[str, list[DataFile]]) -> RunSummary:
        run = self._run
        summary = build_summary(run, self._plan, status="published")
        for name in self._schemas:  # removes the files of killed workers, whose tasks were retried
            run.output.get_table(name).delete_uncommitted_files(
                self._partitions, run.run_id, retained_files=files[name]
            )
        record = build_runs_row(summary, run.job)
        run.output.publish(Manifest(run.run_id, self._partitions, self._schemas, dict(files), record))
        with suppress(OSError):  # the run is published, and a later one will delete these directories
            delete_stale_runs(run.output, superseded_owner=format_owner(run.kind, run.job))
        return summary

    def _handle_failure(self, error: BaseException) -> None:
        run = self._run
        if is_invalid_input_error(error):
            for name in self._schemas:
                run.output.get_table(name).delete_uncommitted_files(self._partitions, run.run_id)
            return
        if isinstance(error, RejectedError):
            status = "rejected"
            run.metrics.notes.append(str(error))
        else:
            status = "failed"
            run.metrics.notes.append(type(error).__name__)  # a library's message could contain a secret
        run.output.record_run(build_runs_row(build_summary(run, self._plan, status), run.job))
