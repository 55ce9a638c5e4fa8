"""The DAGs on a real Airflow, against a real Ray head node that requires a token."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import pytest

from tests.operations.support import (
    BIN_DIRECTORY,
    assert_output_consistent,
    find_free_port,
    is_listening,
    kill_process_tree,
    wait_until,
    write_job_file,
)
from tests.support import ROOT, TINY_T5_TRAINING, make_job, make_sales, read_output_table, write_parquet

TOKEN = "t0ken-of-the-test"
JOB_DIRECTORY_NAME = "it's a shop"  # Requires shell quoting.
DAG_FILE = """
from datetime import timedelta
from airflow.sdk import DAG
from airflow_dags.catalog import Catalog
from airflow_dags.operators import ChronosOperator

operator = {{"poll_seconds": 0.5, "retries": 0}}
catalog = Catalog(
    "shop", {job_path!r}, {output_path!r}, "Europe/Berlin", wait_hours=0, keep_days=400, operator=operator
)
globals().update(catalog.dags())
for name, deferrable in (("deferred", True), ("blocking", False)):
    with DAG(name, is_paused_upon_creation=False):
        arguments = ["check", "--wait=600", {waiting_job_path!r}]
        ChronosOperator(task_id="wait", arguments=arguments, dated=True, deferrable=deferrable, poll_seconds=0.5,
                        retries=3, retry_delay=timedelta(seconds=1))
"""
RAY_HEAD_SCRIPT = """
import signal
from pathlib import Path
from ray.cluster_utils import Cluster

arguments = {head_node_args}
cluster = Cluster(True, head_node_args=arguments)
# `ray start` writes this file. Without it, a submitted job joins any cluster on the machine, such as another test's.
Path(arguments["temp_dir"], "ray_current_cluster").write_text(cluster.address)
print("ready")
signal.pause()
"""
RUN_DAG_SCRIPT = """
import datetime, sys
sys.modules.update(chronos_dist=None, torch=None, ray=None)
from airflow.dag_processing.dagbag import DagBag

run = DagBag().dags[{dag_id!r}].test(logical_date=datetime.datetime.fromisoformat({logical_date!r}))
print("STATE", run.state)
"""
FAIL_ACTIVE_TASKS_SCRIPT = """
from airflow.models import TaskInstance
from airflow.utils.session import create_session

with create_session() as session:
    for task in session.query(TaskInstance).filter(TaskInstance.state.in_(["running", "deferred"])):
        task.set_state("failed", session=session)
"""


@contextmanager
def run_in_background(*command, environment, log_path):
    with log_path.open("a") as log:
        process = psutil.Popen(list(map(str, command)), env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        kill_process_tree(process)


@dataclass
class Deployment:
    """An Airflow home directory, and the Ray cluster that its DAGs submit to."""

    directory: Path
    environment: dict
    ray_address: str
    job: dict

    def list_ray_jobs(self):
        return httpx.get(f"{self.ray_address}/api/jobs/", headers={"Authorization": f"Bearer {TOKEN}"}).json()

    def run_python(self, script, **variables):
        command = [sys.executable, "-c", script]
        result = subprocess.run(command, env=self.environment | variables, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result.stdout + result.stderr

    def run_dag(self, dag_id, logical_date, **variables):
        """Returns the final state and the log of a DAG run that cannot import chronos_dist, torch or ray."""
        log = self.run_python(RUN_DAG_SCRIPT.format(dag_id=dag_id, logical_date=logical_date), **variables)
        return log.partition("STATE ")[2].split()[0], log

    def run_airflow(self, *arguments):
        subprocess.run([BIN_DIRECTORY / "airflow", *arguments], env=self.environment, capture_output=True, check=True)

    def query_database(self, sql):
        with closing(sqlite3.connect(self.directory / "airflow.db", timeout=60)) as connection:
            return connection.execute(sql).fetchall()

    @contextmanager
    def run_services(self):
        api_port = int(self.environment["AIRFLOW__API__PORT"])
        with ExitStack() as stack:
            for arguments in (["api-server"], ["scheduler", "-s"], ["triggerer", "-s"]):
                log_path = self.directory / f"{arguments[0]}.log"
                stack.enter_context(
                    run_in_background(
                        BIN_DIRECTORY / "airflow", *arguments, environment=self.environment, log_path=log_path
                    )
                )
                wait_until(lambda: is_listening(api_port), poll_interval=0.5)
            yield


def write_jobs_and_dags(directory):
    """Returns the job of the catalog's DAGs."""
    settings = {"model": {"name": "seasonal-naive"}, "engine": {"kind": "local"}}
    job = make_job(directory / JOB_DIRECTORY_NAME, make_sales()) | settings
    waiting_job = make_job(directory / "waiting", make_sales()) | settings
    dag_source = DAG_FILE.format(
        job_path=str(write_job_file(directory / JOB_DIRECTORY_NAME, job)),
        output_path=job["output"]["path"],
        waiting_job_path=str(write_job_file(directory, waiting_job)),
    )
    (directory / "dags").mkdir()
    (directory / "dags/shop.py").write_text(dag_source)
    (directory / "dags/example.py").write_text((ROOT / "airflow_dags/example.py").read_text())
    return job


def make_airflow_variables(directory, dashboard_port):
    api_port = find_free_port()
    ray_connection = {"conn_type": "http", "host": "127.0.0.1", "port": dashboard_port, "password": TOKEN}
    return {
        "PYTHONPATH": str(ROOT),
        "AIRFLOW_HOME": str(directory),
        "AIRFLOW_CONN_RAY": json.dumps(ray_connection),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{api_port}/execution/",
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(api_port),
        "AIRFLOW__API_AUTH__JWT_SECRET": "x" * 64,
        "AIRFLOW__SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": "20",
        "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "3",
        "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "15",
    }


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("airflow")
    dashboard_port = find_free_port()
    base_environment = os.environ | {"PATH": f"{BIN_DIRECTORY}:{os.environ['PATH']}"}
    deployment = Deployment(
        directory,
        base_environment | make_airflow_variables(directory, dashboard_port),
        f"http://127.0.0.1:{dashboard_port}",
        write_jobs_and_dags(directory),
    )
    ray_directory = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # tmp_path is too long for a socket
    head_node_args = {
        "temp_dir": ray_directory.name,
        "num_cpus": 2,
        "include_dashboard": True,
        "dashboard_host": "127.0.0.1",
        "dashboard_port": dashboard_port,
        "dashboard_agent_listen_port": find_free_port(),  # Another Ray instance may be using the default port.
    }
    head_script = RAY_HEAD_SCRIPT.format(head_node_args=head_node_args)
    ray_environment = base_environment | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
    log_path = directory / "ray.log"
    with (
        ray_directory,
        run_in_background(sys.executable, "-uc", head_script, environment=ray_environment, log_path=log_path),
    ):
        deployment.run_airflow("db", "migrate")
        deployment.run_airflow("dags", "reserialize")
        wait_until(lambda: "ready" in log_path.read_text().splitlines())
        yield deployment


def test_nightly_dag_forecasts_from_the_previous_day_in_the_catalog_timezone(deployment):
    state, log = deployment.run_dag("shop_nightly", "2024-03-28T23:30:00+00:00")
    assert state == "success", log
    assert "Forecast 3 of 3 series from 2024-03-28" in log
    assert_output_consistent(deployment.job, 3)
    assert read_output_table(deployment.job, "accuracy").steps.item() == 3
    assert (Path(deployment.job["output"]["path"]) / "report.html").exists()
    asset_events = deployment.query_database("select name from asset_event join asset on asset.id = asset_id")
    assert asset_events == [("shop_forecasts",)]
    assert ("demand_weekly",) in deployment.query_database("select dag_id from dag")
    assert TOKEN not in log + json.dumps(deployment.list_ray_jobs())


@pytest.mark.long
def test_backfill_adds_an_origin_and_missing_input_or_token_fails_the_dag(deployment):
    for day in (29, 20):
        state, log = deployment.run_dag("shop_nightly", f"2024-03-{day}T01:00:00+00:00")
        assert state == "success", log
    assert {origin.day for origin in read_output_table(deployment.job).origin} == {28, 19}

    state, log = deployment.run_dag("shop_nightly", "2024-04-05T01:00:00+00:00")
    assert state == "failed"
    assert "the origin 2024-04-04 lies outside the data" in log

    state, log = deployment.run_dag("shop_maintenance", "2024-04-06T01:00:00+00:00")
    assert state == "success", log
    assert "expired 0 origins" in log

    connection_without_token = {"AIRFLOW_CONN_RAY": deployment.ray_address}
    state, log = deployment.run_dag("shop_maintenance", "2024-04-07T01:00:00+00:00", **connection_without_token)
    assert state == "failed"
    assert "Ray refused the token" in log


@pytest.mark.long
def test_weekly_dag_trains_a_model(deployment):
    job_directory = deployment.directory / JOB_DIRECTORY_NAME
    settings = {"train": TINY_T5_TRAINING, "model": {"context": 28}, "engine": {"actors": 1}}
    write_job_file(job_directory, deployment.job | settings)
    try:
        state, log = deployment.run_dag("shop_weekly", "2024-04-01T01:00:00+00:00")
    finally:
        write_job_file(job_directory, deployment.job)
    assert state == "success", log
    assert "Trained shop version 1" in log


@pytest.mark.long
def test_restarted_task_reattaches_to_its_ray_job_and_failed_task_stops_it(deployment):
    def get_task_states():
        rows = deployment.query_database(
            "select state, max(try_number) from task_instance where task_id = 'wait' "
            "group by dag_id, run_id order by dag_id"
        )
        return [state for state, _ in rows]

    def get_job_statuses():
        return sorted(job["status"] for job in deployment.list_ray_jobs() if "--wait=600" in job["entrypoint"])

    def trigger_dags(*options):
        for dag_id in ("blocking", "deferred"):
            deployment.run_airflow("dags", "trigger", dag_id, *options)

    trigger_dags("--logical-date", "2024-04-02T01:00:00+00:00")
    with deployment.run_services():
        wait_until(
            lambda: get_task_states() == ["running", "deferred"] and get_job_statuses() == ["RUNNING"] * 2,
            poll_interval=1,
        )
    [(try_number,)] = deployment.query_database("select max(try_number) from task_instance where dag_id = 'blocking'")
    retry_query = f"select 1 from task_instance where state = 'running' and try_number > {try_number}"
    with deployment.run_services():
        wait_until(lambda: deployment.query_database(retry_query), poll_interval=1)
        temporary_path = write_parquet(make_sales(end="2024-04-01"), deployment.directory / "temporary.parquet")
        temporary_path.replace(deployment.directory / "waiting/sales.parquet")
        wait_until(lambda: get_task_states() == ["success"] * 2, poll_interval=1)
        assert get_job_statuses() == ["SUCCEEDED"] * 2

        trigger_dags()  # Without a logical date, the tasks wait for yesterday's sales, which never arrive.
        wait_until(
            lambda: get_job_statuses().count("RUNNING") == 2 and "deferred" in get_task_states(), poll_interval=1
        )
        trigger_query = "select 1 from trigger where triggerer_id is not null"
        wait_until(lambda: deployment.query_database(trigger_query), poll_interval=1)
        deployment.run_python(FAIL_ACTIVE_TASKS_SCRIPT)
        wait_until(lambda: get_job_statuses() == ["STOPPED"] * 2 + ["SUCCEEDED"] * 2, poll_interval=1)
