"""The lifecycle of a run's staging directory. After a failure it is retained for a rerun to reuse, until it expires."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from chronos_dist.errors import InputError, RejectedError, get_first_line
from chronos_dist.storage.location import Location
from chronos_dist.storage.publishing import OUTPUT_TABLES, Output
from chronos_dist.storage.staging import Staging

STAGING_DIRECTORY = "_staging"
TRAINING_DIRECTORY = "_training"
OWNER_FILE = "owner"
HEARTBEAT_FILE = "alive"
HEARTBEAT_INTERVAL_SECONDS = 30
# A run with an older heartbeat is considered terminated. The margin covers clock skew.
HEARTBEAT_TIMEOUT_SECONDS = 15 * 60
DEFAULT_RETENTION_SECONDS = 24 * 3600


@contextmanager
def open_staging_directory(output_directory: Location, run_id: str, owner: str = "") -> Iterator[Location]:
    """Creates and yields a run's staging directory under `output_directory`, which all workers can access.

    The directory is deleted on exit, unless the run has an `owner` and failed with an error that a rerun may not hit.
    """
    run_directory = output_directory / STAGING_DIRECTORY / run_id
    is_new_output = not output_directory.exists()
    try:
        (run_directory / HEARTBEAT_FILE).write(b"")
        (run_directory / OWNER_FILE).write(owner.encode())
        Staging(run_directory, bucket_count=1).write_start_marker()
    except OSError as error:
        raise InputError(
            f"cannot write to {output_directory} ({get_first_line(error)}). "
            "Check output.path, permissions and free space."
        ) from None

    is_retained = False
    try:
        with _write_heartbeats(run_directory / HEARTBEAT_FILE):
            yield run_directory
    except BaseException as error:
        is_retained = bool(owner) and not is_invalid_input_error(error)
        raise
    finally:
        with suppress(OSError):  # a later cleanup deletes what remains
            if is_retained:
                (run_directory / HEARTBEAT_FILE).delete()
            else:
                run_directory.delete()
        if not output_directory.store and not is_retained:
            _remove_empty_directories(Path(output_directory.name), is_new_output)


def is_invalid_input_error(error: BaseException) -> bool:
    """Returns whether a rerun would fail on the same invalid input. The results of a rejected run remain reusable."""
    return isinstance(error, InputError) and not isinstance(error, RejectedError)


def delete_stale_runs(
    output: Output, superseded_owner: str | None = None, retention_seconds: float = DEFAULT_RETENTION_SECONDS
) -> list[str]:
    """Deletes the staging directories and uncommitted files of terminated runs, and returns the ids of those runs.

    A terminated run is deleted after `retention_seconds`, or immediately if it has the superseded owner.
    """
    deleted_run_ids = []
    for run_directory in (output.directory / STAGING_DIRECTORY).list_directories():
        with suppress(FileNotFoundError):  # its run, or a concurrent cleanup, is deleting it
            if not _is_stale(run_directory, superseded_owner, retention_seconds):
                continue
            run_id = run_directory.basename
            if not output.may_have_published(run_id):
                for table_name in OUTPUT_TABLES:
                    output.get_table(table_name).delete_uncommitted_files(None, run_id)
            run_directory.delete()
            deleted_run_ids.append(run_id)
    return deleted_run_ids


def _is_stale(run_directory: Location, superseded_owner: str | None, retention_seconds: float) -> bool:
    file_ages = {name: time.time() - info.mtime.timestamp() for name, info in run_directory.list_files().items()}
    if not file_ages:
        return False
    if HEARTBEAT_FILE in file_ages and file_ages[HEARTBEAT_FILE] < HEARTBEAT_TIMEOUT_SECONDS:
        return False
    idle_seconds = min(file_ages.values())
    if OWNER_FILE not in file_ages and idle_seconds < HEARTBEAT_TIMEOUT_SECONDS:
        return False  # the run is writing its first heartbeat
    if idle_seconds >= retention_seconds:
        return True
    return OWNER_FILE in file_ages and (run_directory / OWNER_FILE).read().decode() == superseded_owner


def _remove_empty_directories(output_directory: Path, is_new_output: bool) -> None:
    """Removes the directories that the run created, if they are empty."""
    if is_new_output:
        directories = [output_directory, *output_directory.glob("**/")]
    else:
        directories = [output_directory / STAGING_DIRECTORY]
    for directory in sorted(directories, reverse=True):  # children before parents
        with suppress(OSError):
            directory.rmdir()


@contextmanager
def _write_heartbeats(heartbeat_file: Location) -> Iterator[None]:
    """Rewrites `heartbeat_file` periodically from a background thread."""
    stop_event = threading.Event()

    def write_until_stopped() -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
            with suppress(OSError):
                heartbeat_file.write(b"")

    thread = threading.Thread(target=write_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
