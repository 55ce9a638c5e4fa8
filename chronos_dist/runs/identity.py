"""Prevents a run on other data from replacing the forecasts of a job with the same name."""

import json
from typing import Any

import pyarrow.compute as pc

from chronos_dist.config import Job
from chronos_dist.errors import InputError
from chronos_dist.storage.location import Location
from chronos_dist.storage.publishing import Output


def list_published_runs(output: Output, job_name: str, kind: str | None = None) -> list[dict[str, Any]]:
    """Returns rows of `runs`, the oldest first, with `config` parsed."""
    runs = output.read_runs()
    if runs is None:
        return []
    condition = (pc.field("job") == job_name) & (pc.field("status") == "published")
    if kind is not None:
        condition &= pc.field("kind") == kind
    rows = runs.filter(condition).sort_by("finished_at").to_pylist()
    return [row | {"config": json.loads(row["config"])} for row in rows]


def require_same_job(job: Job, output: Output, kind: str, freq: str | None = None) -> None:
    """Compares the job with its last forecast or, if it has none, its last run. `freq` is compared if it is given."""
    if job.output and job.output.replace and kind != "score":
        return
    runs = list_published_runs(output, job.name)
    if not runs:
        return
    forecast_runs = [run for run in runs if run["kind"] == "forecast"]
    last_run = (forecast_runs or runs)[-1]
    last_input = last_run["config"]["input"]
    comparisons = {
        "input.path": (last_run["input_path"], str(Location.parse(job.input.path))),
        "input.where": (last_input["where"], job.input.where),
        "input.keys": (last_input["keys"], list(job.input.keys)),
        "input.target": (last_input["target"], list(job.input.target)),
        "the frequency": (last_run["freq"], freq or last_run["freq"]),
    }
    for setting, (previous, current) in comparisons.items():
        if previous != current:
            raise InputError(
                f"job '{job.name}' last ran with {setting} {previous!r}, and now has {current!r}. Give this run "
                "another name, or set output.replace: true in a forecast that is to replace that job."
            )
