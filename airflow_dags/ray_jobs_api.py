"""A client of Ray's Jobs REST API. An Airflow connection holds the dashboard's address, and its token as password."""

import asyncio
import logging
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx
from airflow.sdk import Connection

ACTIVE_STATUSES = ("PENDING", "RUNNING")
OUTAGE_TIMEOUT_SECONDS = 600  # how long polling continues while the dashboard doesn't respond
_get_ssl_context = cache(httpx.create_ssl_context)  # loading certificates for each request would block the triggerer
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RayJobsClient:
    connection: Connection

    async def attach_or_submit(self, name: str, entrypoint: str, runtime_env: dict[str, Any]) -> str:
        """Returns the id of the first active or successful job of NAME-0, NAME-1 and so on, or submits the next one."""
        attempt_index = 0
        while True:
            job_id = f"{name}-{attempt_index}"
            job = await self._send_request("GET", job_id)
            if job is None:
                submission = {"submission_id": job_id, "entrypoint": entrypoint, "runtime_env": runtime_env}
                await self._send_request("POST", "", json=submission)
                log.info("submitted the Ray job %s: %s", job_id, entrypoint)
                return job_id
            if job["status"] in (*ACTIVE_STATUSES, "SUCCEEDED"):
                log.info("attached to the Ray job %s", job_id)
                return job_id
            attempt_index += 1

    async def wait_for_job(self, job_id: str, poll_seconds: float) -> str | None:
        """Logs the job's output until it ends. Returns the reason for its failure, or None if it succeeded."""
        logged_length = 0
        outage_seconds = 0.0
        while True:
            try:
                job = await self._send_request("GET", job_id)
                logs_response = await self._send_request("GET", f"{job_id}/logs")
            except httpx.HTTPError as error:
                outage_seconds += poll_seconds
                if outage_seconds > OUTAGE_TIMEOUT_SECONDS:
                    return f"the Ray dashboard stopped responding ({type(error).__name__})"
            else:
                if job is None or logs_response is None:
                    return f"the job {job_id} no longer exists on the Ray cluster"
                outage_seconds = 0.0
                is_active = job["status"] in ACTIVE_STATUSES
                logged_length = _log_new_lines(logs_response["logs"], logged_length, is_active)
                if not is_active:
                    return _describe_failure(job_id, job, logs_response["logs"])
            await asyncio.sleep(poll_seconds)

    async def stop_job(self, job_id: str) -> None:
        await self._send_request("POST", f"{job_id}/stop")

    async def _send_request(self, method: str, path: str, **options: Any) -> Any:
        """Returns the response's JSON body, or None if the job doesn't exist."""
        token = self.connection.password
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        base_url = self._build_base_url()
        async with httpx.AsyncClient(
            base_url=base_url, headers=headers, timeout=60, verify=_get_ssl_context()
        ) as client:
            response = await client.request(method, f"/api/jobs/{path}", **options)
        if response.status_code in (401, 403):
            raise PermissionError(
                f"Ray refused the token. Set it as the password of the connection '{self.connection.conn_id}'."
            )
        if response.status_code == 404 and path:
            return None
        if not response.is_success:
            raise httpx.HTTPError(f"Ray returned HTTP {response.status_code}: {response.text[-500:]}")
        return response.json()

    def _build_base_url(self) -> httpx.URL:
        host = str(self.connection.host)
        url = httpx.URL(host if "://" in host else f"{self.connection.schema or 'http'}://{host}")
        return url.copy_with(port=self.connection.port or url.port)


def _log_new_lines(output: str, logged_length: int, is_active: bool) -> int:
    """Logs `output` from `logged_length` on, and returns the new length. An active job's partial last line waits."""
    end = output.rfind("\n") + 1 if is_active else len(output)
    for line in output[logged_length:end].splitlines():
        log.info("%s", line)
    return max(logged_length, end)


def _describe_failure(job_id: str, job: dict[str, Any], output: str) -> str | None:
    if job["status"] == "SUCCEEDED":
        return None
    last_line = (output.strip() or job["message"] or "no output").splitlines()[-1]
    return f"the Ray job {job_id} {job['status']}: {last_line}"
