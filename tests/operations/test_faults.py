"""Runs that are killed, race with each other, or run out of disk space."""

import os
import shlex
import signal
import subprocess

import pandas as pd
import pytest
from deltalake import write_deltalake

from chronos_dist import InputError, forecast, maintain
from chronos_dist.storage import staging_directory
from chronos_dist.storage.sources.snapshot import Reader
from tests.operations.support import (
    BIN_DIRECTORY,
    COMMIT_TABLE,
    SAVE_MARKER,
    assert_output_consistent,
    find_orphan_files,
    make_fault_prelude,
    resume_process,
    start_cli,
    start_pausing_forecast,
    wait_for_pause,
    wait_until,
    write_job_file,
)
from tests.support import make_job, make_sales, read_output_table, write_parquet

SERIES_COUNT = 2600  # ten shards
BEFORE_FIRST_COMMIT = "chronos_dist.storage.publishing:_get_partition_run_id"


@pytest.fixture
def job(tmp_path):
    return make_job(tmp_path, make_sales(item_count=SERIES_COUNT)) | {
        "name": "job",
        "model": {"name": "seasonal-naive"},
    }


def run_forecast_until_killed(job, directory, target, call_count):
    """Runs a forecast that sends itself SIGKILL after `call_count` calls of `target`."""
    statement = "print('killed after call', call_count, flush=True); os.kill(os.getpid(), signal.SIGKILL)"
    process = start_cli(
        "forecast", write_job_file(directory, job), prelude=make_fault_prelude(target, call_count, statement)
    )
    output, _ = process.communicate()
    assert output.endswith(f"killed after call {call_count}\n"), output
    assert process.returncode == -signal.SIGKILL


def run_forecast_until_paused(job, directory, target, call_count):
    process = start_pausing_forecast(write_job_file(directory, job), target, call_count)
    wait_for_pause(process)
    return process


def test_rerun_reuses_the_completed_tasks_of_a_killed_run(job, tmp_path, monkeypatch):
    output_path = job["output"]["path"]
    reference_job = job | {"output": {"path": str(tmp_path / "reference")}}
    forecast(reference_job)
    run_forecast_until_killed(job, tmp_path, SAVE_MARKER, 1 + 6)  # one split task and six shards
    monkeypatch.setattr(Reader, "read", None)  # The rerun must reuse the split task instead of reading the input.
    summary = forecast(job)
    assert (summary.shards, summary.shards_reused) == (10, 6)
    assert_output_consistent(job, SERIES_COUNT)
    pd.testing.assert_frame_equal(
        read_output_table(job).drop(columns="run_id"), read_output_table(reference_job).drop(columns="run_id")
    )

    assert maintain(output_path, staging_hours=0).swept == 0  # The killed run's last heartbeat is too recent.
    assert find_orphan_files(job)
    monkeypatch.setattr(staging_directory, "HEARTBEAT_TIMEOUT_SECONDS", 0)
    assert maintain(output_path, staging_hours=0, vacuum_hours=0).swept == 1
    assert not find_orphan_files(job)
    assert_output_consistent(job, SERIES_COUNT)


@pytest.mark.parametrize("change", ["config", "input", "model", "truncated files"])
def test_rerun_reuses_no_shard_after_a_change(job, tmp_path, change, monkeypatch):
    from benchmarks.shapes import random_checkpoint

    sizes = {"d_model": 16, "d_ff": 16, "d_kv": 8, "num_heads": 1, "num_layers": 1, "num_decoder_layers": 1}
    table_path = tmp_path / "delta"
    write_deltalake(table_path, make_sales(item_count=SERIES_COUNT))
    job["input"]["path"] = str(table_path)
    job["model"] = {"name": str(random_checkpoint("bolt-tiny", tmp_path, **sizes))}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("chronos_dist.commands.forecast.require_plausible_forecast", lambda *_: 1 / 0)
        forecast(job)
    if change == "config":
        job["input"]["counts"] = False
    elif change == "input":
        write_deltalake(table_path, make_sales(item_count=SERIES_COUNT, seed=1), mode="overwrite")
    elif change == "model":
        random_checkpoint("bolt-tiny", tmp_path, **sizes | {"d_ff": 32})
    else:
        for path in (*tmp_path.glob("out/forecasts/**/*.parquet"), *tmp_path.glob("out/_staging/*/*.arrow")):
            os.truncate(path, path.stat().st_size // 2)
    assert forecast(job).shards_reused == 0
    assert_output_consistent(job, SERIES_COUNT)
    assert not find_orphan_files(job)
    assert read_output_table(job, "runs").status.value_counts().to_dict() == {"failed": 1, "published": 1}


@pytest.mark.parametrize(
    ("target", "call_count", "is_published"),
    [
        (BEFORE_FIRST_COMMIT, 1, False),
        (COMMIT_TABLE, 1, True),
        pytest.param(COMMIT_TABLE, 2, True, marks=pytest.mark.long),
        pytest.param(COMMIT_TABLE, 3, True, marks=pytest.mark.long),
        pytest.param("chronos_dist.storage.publishing:Output.record_run", 1, True, marks=pytest.mark.long),
    ],
)
def test_maintain_completes_a_run_killed_between_commits(job, tmp_path, target, call_count, is_published):
    first_run_id = forecast(job).run_id
    run_forecast_until_killed(job, tmp_path, target, call_count)
    rows = read_output_table(job)
    assert len(rows) == SERIES_COUNT * 7
    assert rows.run_id.nunique() == 1
    assert (rows.run_id[0] != first_run_id) == is_published
    assert maintain(job["output"]["path"]).completed == int(is_published)
    assert_output_consistent(job, SERIES_COUNT)


@pytest.mark.parametrize("second_origin", ["2024-03-31", "2024-03-30"])
def test_concurrent_runs_conflict_only_on_the_same_origin(job, tmp_path, second_origin):
    paused_process = run_forecast_until_paused(job, tmp_path, BEFORE_FIRST_COMMIT, 1)
    second_run = forecast(job, origin=second_origin)
    output, _ = paused_process.communicate("\n")
    assert_output_consistent(job, SERIES_COUNT)
    assert second_run.run_id in set(read_output_table(job).run_id)
    if second_origin == "2024-03-31":
        assert paused_process.returncode == 1
        assert "another run changed" in output
        assert "Traceback" not in output
    else:
        assert paused_process.returncode == 0, output
        assert read_output_table(job).origin.nunique() == 2


@pytest.mark.long
def test_six_concurrent_runs_leave_consistent_tables(job, tmp_path):
    job_path = write_job_file(tmp_path, job)
    processes = [
        start_pausing_forecast(
            job_path, "chronos_dist.runs.checks:require_plausible_forecast", 1, f"origin=2024-03-{day}"
        )
        for day in (30, 31) * 3
    ]
    for process in processes:
        wait_for_pause(process)
    for process in processes:
        resume_process(process)
    for process in processes:
        output, _ = process.communicate()
        assert process.returncode == 0 or "another run changed" in output, output
    assert_output_consistent(job, SERIES_COUNT)
    assert read_output_table(job).origin.nunique() == 2


@pytest.mark.parametrize(("target", "call_count"), [(SAVE_MARKER, 5), (BEFORE_FIRST_COMMIT, 1)])
def test_maintain_does_not_affect_a_running_job(job, tmp_path, target, call_count):
    first_run_id = forecast(job).run_id
    process = run_forecast_until_paused(job, tmp_path, target, call_count)
    assert maintain(job["output"]["path"], vacuum_hours=0, staging_hours=0, keep_days=0).compacted >= 10
    output, _ = process.communicate("\n")
    assert process.returncode == 0, output
    assert_output_consistent(job, SERIES_COUNT)
    assert read_output_table(job).run_id[0] != first_run_id


def test_delta_input_is_read_at_its_pinned_version(job, tmp_path):
    table_path = tmp_path / "delta"
    write_deltalake(table_path, make_sales(item_count=SERIES_COUNT))
    job["input"]["path"] = str(table_path)
    process = run_forecast_until_paused(job, tmp_path, "chronos_dist.ingestion.inputs:validate_inputs", 1)
    write_deltalake(table_path, make_sales(item_count=5, end="2024-04-09"), mode="overwrite")
    output, _ = process.communicate("\n")
    assert process.returncode == 0, output
    assert_output_consistent(job, SERIES_COUNT)
    assert read_output_table(job, "runs").input_version.item() == 0


def test_parquet_input_that_changes_during_a_run_is_rejected(job, tmp_path, monkeypatch):
    original_read = Reader.read

    def overwrite_and_read(*arguments):
        write_parquet(make_sales(), tmp_path / "sales.parquet")
        return original_read(*arguments)

    monkeypatch.setattr(Reader, "read", overwrite_and_read)
    with pytest.raises(InputError, match="changed while it was being read"):
        forecast(job)


@pytest.mark.long
def test_full_disk_preserves_the_previous_run_and_a_rerun_reuses_completed_tasks(job, tmp_path):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path], check=False).returncode:
        pytest.skip("requires mount namespaces")
    (tmp_path / "disk").mkdir()
    command = shlex.join(
        [str(BIN_DIRECTORY / "chronos-dist"), "forecast", str(write_job_file(tmp_path, job)), "output.path=disk/out"]
    )
    script = f"""
        mount -t tmpfs -o size=64m none disk && {command} || exit
        mount -o remount,size=$(( $(du -sk disk | cut -f1) + 700 ))k disk
        {command}; echo status $?; cp -r disk/out after_failure
        mount -o remount,size=64m disk && {command} && cp -r disk/out after_rerun
    """
    result = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "status 1" in result.stdout
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    assert "from an earlier attempt" in result.stdout
    assert_output_consistent(tmp_path / "after_failure", SERIES_COUNT)
    assert_output_consistent(tmp_path / "after_rerun", SERIES_COUNT)
    assert not list(tmp_path.glob("after_rerun/_staging/*"))


def test_sigterm_records_the_run_as_failed_and_a_rerun_reuses_its_shards(job, tmp_path):
    process = run_forecast_until_paused(job, tmp_path, SAVE_MARKER, 1 + 3)
    process.terminate()
    wait_until(lambda: process.poll() is not None)
    assert process.returncode == 1
    assert read_output_table(job, "runs").status.tolist() == ["failed"]
    assert forecast(job).shards_reused == 3
    assert not find_orphan_files(job)
