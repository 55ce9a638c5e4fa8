"""Input, output and registry on a mock S3 server on the loopback interface."""

import logging
import time

import boto3
import pytest
from deltalake import write_deltalake
from moto.server import ThreadedMotoServer

from chronos_dist.storage.location import Location
from tests.operations.support import (
    COMMIT_TABLE,
    SAVE_MARKER,
    assert_output_consistent,
    find_free_port,
    resume_process,
    start_pausing_forecast,
    wait_for_pause,
    write_job_file,
)
from tests.support import COLUMNS, TINY_T5_TRAINING, make_sales, read_output_table, run_cli

SECRET_KEY = "s3cr3t-of-the-test"
SERIES_COUNT = 600


class MockS3Server:
    """A server that keeps its port and its buckets across restarts."""

    def __init__(self):
        self.port = find_free_port()
        self._moto_server = None

    def start(self):
        self._moto_server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self._moto_server.start()

    def stop(self):
        self._moto_server.stop()
        self._moto_server._server.server_close()


@pytest.fixture(scope="module")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = MockS3Server()
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_ALLOW_HTTP", "true")
        boto3.client("s3").create_bucket(Bucket="lake")
        write_deltalake("s3://lake/sales", make_sales(item_count=SERIES_COUNT))
        yield server
    server.stop()


@pytest.fixture
def job(server, tmp_path):
    return {
        "input": {"path": "s3://lake/sales", **COLUMNS},
        "horizon": 7,
        "model": {"name": "naive"},
        "output": {"path": f"s3://lake/{tmp_path.name}"},
    }


def test_commands_work_on_s3_and_do_not_leak_the_secret_key(job, tmp_path):
    job |= {"registry": "s3://lake/models", "model": {"name": "naive", "calibrate": True}}
    job_path = write_job_file(tmp_path, job)
    output_path = job["output"]["path"]
    console_output = ""
    for arguments in (
        ("backtest", job_path, "origin=2024-03-28"),
        ("forecast", job_path, "origin=2024-03-28"),
        ("score", job_path),
        ("maintain", output_path, "vacuum_hours=0"),
        ("report", output_path),
        ("sql", output_path, "select count(*) as n from latest_forecasts", "--format=csv"),
    ):
        result = run_cli(*arguments)
        assert result.returncode == 0, result.stderr
        console_output += result.stdout + result.stderr
    assert console_output.endswith("n\n4200\n")
    assert_output_consistent(job, SERIES_COUNT)
    assert not Location.parse(f"{output_path}/_staging").list_files()
    assert SECRET_KEY not in console_output
    assert SECRET_KEY not in read_output_table(job, "runs").to_csv()
    assert SECRET_KEY not in Location.parse(f"{output_path}/report.html").read().decode()


@pytest.mark.long
def test_model_is_registered_on_s3_and_loaded_from_there(job, tmp_path):
    job |= {"train": TINY_T5_TRAINING, "model": {"context": 28}, "registry": "s3://lake/trained"}
    job_path = write_job_file(tmp_path, job)
    result = run_cli("train", job_path, "engine.actors=1")
    assert "Trained shop version 1, promoted" in result.stdout, result.stderr
    assert "registry:shop@1" in run_cli("forecast", job_path, "model.name=registry:shop").stdout
    assert_output_consistent(job, SERIES_COUNT)


def test_missing_bucket_is_an_input_error(job, tmp_path):
    result = run_cli("forecast", write_job_file(tmp_path, job), "output.path=s3://nowhere/out")
    assert result.returncode == 2
    assert "s3://nowhere/out" in result.stderr
    assert "Traceback" not in result.stderr


def run_forecast_with_outage(server, job_path, target, call_count, outage_seconds):
    """Returns the exit status. With `outage_seconds` None, the server stays down until the process exits."""
    process = start_pausing_forecast(job_path, target, call_count)
    wait_for_pause(process)
    server.stop()
    resume_process(process)
    if outage_seconds is None:
        process.wait(400)
    else:
        time.sleep(outage_seconds)
    server.start()
    output, _ = process.communicate()
    print(output)
    assert "Traceback" not in output
    assert SECRET_KEY not in output
    return process.returncode


@pytest.mark.long
@pytest.mark.parametrize(("target", "call_count"), [(SAVE_MARKER, 2), (COMMIT_TABLE, 1)])
def test_run_retries_during_a_short_outage(server, job, tmp_path, target, call_count):
    assert run_forecast_with_outage(server, write_job_file(tmp_path, job), target, call_count, outage_seconds=3) == 0
    assert_output_consistent(job, SERIES_COUNT)


@pytest.mark.long
def test_rerun_after_a_long_outage_reuses_completed_shards(server, job, tmp_path):
    job_path = write_job_file(tmp_path, job)
    assert run_forecast_with_outage(server, job_path, SAVE_MARKER, 2, outage_seconds=None) == 1
    assert "1 from an earlier attempt" in run_cli("forecast", job_path).stdout
    assert_output_consistent(job, SERIES_COUNT)
