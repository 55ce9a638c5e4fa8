"""The `maintain` command: retention, compaction, vacuum, and cleanup after failed runs."""

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, WriterProperties
from deltalake.exceptions import CommitFailedError

from chronos_dist.config import MaintenanceSettings, validate_settings
from chronos_dist.storage.publishing import FORECAST_TABLES, Output
from chronos_dist.storage.staging_directory import TRAINING_DIRECTORY, delete_stale_runs
from chronos_dist.storage.tables import PartitionKey

CHECKPOINT_RETENTION_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class MaintenanceSummary:
    completed: int
    expired: int
    compacted: int
    vacuumed: int
    swept: int

    def __str__(self) -> str:
        return (
            f"Completed {self.completed:,} partially published runs, expired {self.expired:,} origins, "
            f"compacted {self.compacted:,} files, vacuumed {self.vacuumed:,} files, "
            f"and cleaned up {self.swept:,} failed runs"
        )


def maintain(path: str, /, **overrides: Any) -> MaintenanceSummary:
    """Maintains the output directory at `path`. It is safe to run concurrently with jobs."""
    settings = validate_settings(MaintenanceSettings, overrides)
    output = Output.from_path(str(path))
    completed_run_ids = output.complete_pending()
    stale_run_ids = delete_stale_runs(output, retention_seconds=3600 * settings.staging_hours)
    stale_checkpoint_count = _delete_stale_checkpoints(output)
    expired_count = 0
    if settings.keep_days is not None:
        expired_count = _delete_expired_partitions(output, timedelta(days=settings.keep_days))

    compacted_count = 0
    vacuumed_count = 0
    for delta_table in output.open_tables().values():
        with suppress(CommitFailedError):  # a concurrent run replaced the rows
            metrics = delta_table.optimize.compact(writer_properties=WriterProperties(compression="SNAPPY"))
            compacted_count += metrics["numFilesRemoved"]
        # A full vacuum would also delete files that the log does not mention, such as a running job's.
        vacuumed_paths = delta_table.vacuum(
            settings.vacuum_hours, dry_run=False, enforce_retention_duration=False, full=False
        )
        vacuumed_count += len(vacuumed_paths)
    stale_count = len(stale_run_ids) + stale_checkpoint_count
    return MaintenanceSummary(len(completed_run_ids), expired_count, compacted_count, vacuumed_count, stale_count)


def _delete_expired_partitions(output: Output, retention: timedelta) -> int:
    """Deletes the origins more than `retention` before their job's latest origin, and returns their number."""
    latest_origins: dict[str, date] = {}
    expired_keys = set()
    for table_name in (*FORECAST_TABLES, "embeddings"):
        output_table = output.get_table(table_name)
        delta_table = output_table.open()
        if delta_table is None:
            continue
        origins_by_job = _list_origins_by_job(delta_table)
        if table_name in ("forecasts", "embeddings"):  # the secondary tables use the latest origins of `forecasts`
            latest_origins = {job: max(origins) for job, origins in origins_by_job.items()}
        for job, origins in origins_by_job.items():
            if job not in latest_origins:
                continue
            keys = [
                PartitionKey.from_origin(job, origin) for origin in origins if latest_origins[job] - origin > retention
            ]
            if keys:
                output_table.replace_partitions(delta_table, keys, [])
                delta_table.update_incremental()
                expired_keys.update(keys)
    return len(expired_keys)


def _list_origins_by_job(delta_table: DeltaTable) -> dict[str, set[date]]:
    origins_by_job = defaultdict(set)
    for add_action in pa.table(delta_table.get_add_actions(flatten=True)).to_pylist():
        origins_by_job[add_action["partition.job"]].add(add_action["partition.origin"])
    return origins_by_job


def _delete_stale_checkpoints(output: Output) -> int:
    """Deletes the checkpoint directories of interrupted training runs after a week, and returns their number."""
    deleted_count = 0
    for directory in (output.directory / TRAINING_DIRECTORY).list_directories():
        modification_times = [info.mtime.timestamp() for info in directory.list_files().values()]
        if modification_times and time.time() - max(modification_times) > CHECKPOINT_RETENTION_SECONDS:
            directory.delete()
            deleted_count += 1
    return deleted_count
