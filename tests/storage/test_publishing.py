"""The commit protocol: the stored manifest format, and retries after conflicts."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake.exceptions import CommitFailedError

from chronos_dist.storage import retry, tables
from chronos_dist.storage.publishing import MAX_COMMIT_ATTEMPTS, Manifest, Output, PublishConflictError
from chronos_dist.storage.tables import PARTITION_COLUMNS, OutputTable, read_all_rows

# The manifest and data files that release 0.1.0 wrote for a run of two tables. Do not regenerate them.
RELEASED_OUTPUT = Path(__file__).parent / "data" / "pending_run_0.1.0"
RUN_ID = "0123abcd"
MANIFEST_PATH = f"_pending/{RUN_ID}.json"


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    monkeypatch.setattr(retry, "MAX_BACKOFF_SECONDS", 0)


@pytest.fixture
def output(tmp_path):
    shutil.copytree(RELEASED_OUTPUT, tmp_path, dirs_exist_ok=True)
    return Output.from_path(str(tmp_path))


@pytest.fixture
def manifest():
    return Manifest.from_json((RELEASED_OUTPUT / MANIFEST_PATH).read_bytes())


def assert_published(output: Output):
    delta_tables = output.open_tables()
    assert read_all_rows(delta_tables["forecasts"])["mean"].to_pylist() == [1.5, 2.5]
    skipped_rows = read_all_rows(delta_tables["skipped"]).select(["item", "job"])
    assert skipped_rows.to_pylist() == [{"item": "c", "job": "Müsli nightly"}]
    assert read_all_rows(delta_tables["runs"]).to_pylist() == [{"run_id": RUN_ID, "status": "published"}]
    assert not (output.directory / MANIFEST_PATH).exists()


def inject_conflicts(monkeypatch, table_name, conflict_count, commit_succeeds=False):
    """Makes the first commits to a table raise CommitFailedError. Returns a list with one element per attempt."""
    original_replace = OutputTable.replace_partitions
    attempts = []

    def replace_with_conflicts(output_table: OutputTable, *args):
        has_conflict = False
        if output_table.location.basename == table_name:
            attempts.append(args)
            has_conflict = len(attempts) <= conflict_count
        if commit_succeeds or not has_conflict:
            original_replace(output_table, *args)
        if has_conflict:
            raise CommitFailedError("injected conflict")

    monkeypatch.setattr(OutputTable, original_replace.__name__, replace_with_conflicts)
    return attempts


def test_released_manifest_is_completed_after_primary_commit(output: Output, manifest):
    assert output.complete_pending() == []
    primary_table = output.get_table("forecasts")
    delta_table = primary_table.create_or_update(manifest.schemas["forecasts"], PARTITION_COLUMNS)
    primary_table.replace_partitions(delta_table, manifest.partition_keys, manifest.files["forecasts"])
    assert output.complete_pending() == [RUN_ID]
    assert_published(output)


def test_manifest_json_matches_released_format(manifest):
    expected = json.loads((RELEASED_OUTPUT / MANIFEST_PATH).read_bytes())
    actual = json.loads(manifest.to_json())
    assert Manifest.from_json(manifest.to_json()) == manifest
    assert list(actual["tables"]) == ["forecasts", "skipped"]
    for document in (expected, actual):  # the Arrow IPC bytes may vary between pyarrow versions
        del document["record"]
        for table in document["tables"].values():
            del table["schema"]
    assert actual == expected


@pytest.mark.parametrize("table_name", ["forecasts", "skipped"])
def test_commit_is_retried_after_conflicts(output, manifest, monkeypatch, table_name):
    attempts = inject_conflicts(monkeypatch, table_name, MAX_COMMIT_ATTEMPTS - 1)
    output.publish(manifest)
    assert len(attempts) == MAX_COMMIT_ATTEMPTS
    assert_published(output)


def test_primary_commit_with_lost_response_is_not_repeated(output, manifest, monkeypatch):
    attempts = inject_conflicts(monkeypatch, "forecasts", 1, commit_succeeds=True)
    output.publish(manifest)
    assert len(attempts) == 1
    assert_published(output)


def test_exhausted_primary_retries_abort_run(output: Output, manifest, monkeypatch):
    inject_conflicts(monkeypatch, "forecasts", MAX_COMMIT_ATTEMPTS)
    with pytest.raises(PublishConflictError):
        output.publish(manifest)
    assert not output.may_have_published(RUN_ID)


def test_exhausted_secondary_retries_leave_run_pending(output, manifest, monkeypatch):
    inject_conflicts(monkeypatch, "skipped", MAX_COMMIT_ATTEMPTS)
    with pytest.raises(CommitFailedError):
        output.publish(manifest)
    assert output.complete_pending() == [RUN_ID]
    assert_published(output)


def test_exhausted_append_retries_raise(output: Output, monkeypatch):
    def raise_conflict(*args, **kwargs):
        raise CommitFailedError("injected conflict")

    monkeypatch.setattr(tables, "write_deltalake", raise_conflict)
    monkeypatch.setattr(tables, "MAX_APPEND_ATTEMPTS", 3)
    with pytest.raises(RuntimeError, match="conflicted with other writers 3 times"):
        output.record_run(pa.table({"run_id": [RUN_ID]}))
