"""The operator that runs one chronos-dist command as a Ray job."""

import asyncio
import hashlib
import shlex
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from airflow.sdk import BaseOperator, Connection, Context
from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_dags.ray_jobs_api import RayJobsClient


class ChronosOperator(BaseOperator):
    """Runs a command. With `dated`, it passes `as_of`: the run's logical date, or `run_after` if there is none."""

    def __init__(
        self,
        *,
        arguments: Sequence[str],
        dated: bool = False,
        conn_id: str = "ray",
        runtime_env: dict[str, Any] | None = None,
        deferrable: bool = True,
        poll_seconds: float = 10,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.arguments = arguments
        self.dated = dated
        self.conn_id = conn_id
        self.runtime_env = runtime_env or {}
        self.deferrable = deferrable
        self.poll_seconds = poll_seconds
        self._running_job: tuple[RayJobsClient, str] | None = None

    def execute(self, context: Context) -> None:
        entrypoint = self._build_entrypoint(context)
        job_name = _compute_job_name(context, entrypoint)
        client = RayJobsClient(Connection.get(self.conn_id))
        job_id = asyncio.run(client.attach_or_submit(job_name, entrypoint, self.runtime_env))
        if self.deferrable:
            self.defer(trigger=RayJobTrigger(self.conn_id, job_id, self.poll_seconds), method_name="finish")
        self._running_job = (client, job_id)
        failure = asyncio.run(client.wait_for_job(job_id, self.poll_seconds))
        self.finish(context, {"failure": failure})

    def finish(self, context: Context, event: dict[str, Any]) -> None:
        """Fails the task if its job failed. Deferred tasks store this method's name, so it must not change."""
        if event["failure"]:
            raise RuntimeError(event["failure"])

    def on_kill(self) -> None:
        if self._running_job:
            client, job_id = self._running_job
            with ThreadPoolExecutor(1) as pool:  # a signal handler calls this while this thread's event loop is running
                pool.submit(asyncio.run, client.stop_job(job_id)).result()

    def _build_entrypoint(self, context: Context) -> str:
        command = ["chronos-dist", *self.arguments]
        if self.dated:
            dag_run = context["dag_run"]
            as_of = dag_run.logical_date or dag_run.run_after
            command.append(f"as_of={as_of.isoformat()}")
        return shlex.join(command)


def _compute_job_name(context: Context, entrypoint: str) -> str:
    """Returns a name that a retry shares, so it attaches to its job. Clearing a task changes max_tries and the name."""
    task = context["ti"]
    start_date = str(context["dag_run"].start_date)
    identity = (task.dag_id, task.run_id, task.task_id, task.map_index, task.max_tries, start_date)
    return "airflow-" + hashlib.sha256(repr((identity, entrypoint)).encode()).hexdigest()[:24]


class RayJobTrigger(BaseTrigger):
    """Waits for a Ray job. Airflow stores its class path and arguments, so it takes a connection id, not a token."""

    def __init__(self, conn_id: str, job_id: str, poll_seconds: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id = conn_id
        self.job_id = job_id
        self.poll_seconds = poll_seconds

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"conn_id": self.conn_id, "job_id": self.job_id, "poll_seconds": self.poll_seconds}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        client = RayJobsClient(await Connection.async_get(self.conn_id))
        yield TriggerEvent({"failure": await client.wait_for_job(self.job_id, self.poll_seconds)})

    async def on_kill(self) -> None:
        client = RayJobsClient(await Connection.async_get(self.conn_id))
        await client.stop_job(self.job_id)
