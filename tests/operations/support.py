"""Helpers that start, pause and kill subprocesses, and check the output tables afterwards."""

import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml
from deltalake import DeltaTable

from tests.support import read_output_table

BIN_DIRECTORY = Path(sys.executable).parent

# Functions after which a fault is injected, as module:qualified_name.
SAVE_MARKER = "chronos_dist.storage.markers:MarkerStore.save"
COMMIT_TABLE = "chronos_dist.storage.tables:OutputTable.replace_partitions"

# Polls, because a signal that arrives just before a blocking read is not handled until the read returns.
DEFINE_PAUSE = """
import select
def pause():
    print("paused", flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, timeout=180, poll_interval=0.02):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} seconds"
        time.sleep(poll_interval)


def write_job_file(directory, job):
    path = directory / "job.yaml"
    path.write_text(yaml.safe_dump(job))
    return path


def start_cli(*arguments, prelude="", **options):
    """Starts the CLI in a subprocess, which first executes the Python source in `prelude`."""
    script = f"import os, signal, sys\n{prelude}\nfrom chronos_dist.cli import main\nsys.exit(main())"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def make_fault_prelude(target, call_count, statement):
    """Returns a prelude that executes `statement` when the function `target` has returned `call_count` times."""
    module, name = target.split(":")
    return f"""
import {module}
original = {module}.{name}
call_count = 0
def wrapper(*args, **kwargs):
    global call_count
    result = original(*args, **kwargs)
    call_count += 1
    if call_count == {call_count}:
        {statement}
    return result
{module}.{name} = wrapper
"""


def start_pausing_forecast(job_path, target, call_count, *overrides):
    """Starts a forecast that prints "paused" after `call_count` calls of `target`, and then waits for stdin."""
    prelude = DEFINE_PAUSE + make_fault_prelude(target, call_count, "pause()")
    return start_cli("forecast", job_path, *overrides, prelude=prelude, stdin=subprocess.PIPE)


def wait_for_pause(process):
    lines = []
    for line in process.stdout:
        if line == "paused\n":
            return
        lines.append(line)
    raise AssertionError(f"the process exited before it paused:\n{''.join(lines)}")


def resume_process(process):
    print(file=process.stdin, flush=True)


def kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        processes = [process, *process.children(recursive=True)]
        for member in processes:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        psutil.wait_procs(processes, timeout=5)


def assert_output_consistent(output, series_count, horizon=7):
    """Asserts that each partition of `forecasts` holds one complete run, and that the other tables agree with it."""
    forecasts = read_output_table(output)
    published_runs = read_output_table(output, "runs").query("status == 'published'")
    assert not forecasts.empty
    for _, partition in forecasts.groupby(["job", "origin"]):
        assert partition.run_id.nunique() == 1
        assert len(partition) == series_count * horizon
        assert not partition.duplicated(["item", "step"]).any()
    assert set(read_output_table(output, "top_sellers").run_id) == set(forecasts.run_id) <= set(published_runs.run_id)
    assert published_runs.run_id.is_unique


def find_orphan_files(job):
    """Returns the data files that no table references, and the staging directories."""
    output_directory = Path(job["output"]["path"])
    referenced_names = set()
    for table_name in ("forecasts", "top_sellers"):
        referenced_names.update(Path(uri).name for uri in DeltaTable(output_directory / table_name).file_uris())
    data_files = [path for path in output_directory.glob("*/job=*/*/*") if path.name not in referenced_names]
    return [*data_files, *output_directory.glob("_staging/*")]
