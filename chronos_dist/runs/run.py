"""The identity and the resources of one execution of a command that writes to the output."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from chronos_dist.config import Job
from chronos_dist.engines.protocol import Engine
from chronos_dist.engines.selection import EngineSelector
from chronos_dist.engines.timer import StageTimer
from chronos_dist.errors import InputError
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelector
from chronos_dist.ingestion.catalog import ShuffledInput
from chronos_dist.ingestion.file_staging import StagedFiles, stage_inputs
from chronos_dist.ingestion.inputs import Inputs, open_inputs
from chronos_dist.runs.identity import require_same_job
from chronos_dist.runs.metrics import RunMetrics
from chronos_dist.runs.plan import RunPlan, resolve_plan
from chronos_dist.storage.location import Location
from chronos_dist.storage.publishing import Output
from chronos_dist.storage.staging_directory import open_staging_directory

# Less work than this is done in process before Ray would have started.
MIN_ROWS_FOR_RAY = 100_000_000
MIN_OPERATIONS_FOR_RAY = 1e13  # about a minute on two cores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    run_id: str
    kind: str
    job: Job
    output: Output
    staging_directory: Location
    engines: EngineSelector
    metrics: RunMetrics


@contextmanager
def open_run(kind: str, job: Job) -> Iterator[Run]:
    if job.output is None:
        raise InputError("the job needs output.path, a directory for its Delta tables.")
    metrics = RunMetrics()
    output = Output.open_for_writing(job.output.path)
    run_id = uuid.uuid4().hex
    with (
        open_staging_directory(output.directory, run_id, format_owner(kind, job)) as staging_directory,
        EngineSelector(job.engine) as engines,
    ):
        yield Run(run_id, kind, job, output, staging_directory, engines, metrics)


def plan_run(
    run: Run, select_models: ModelSelector, labels: tuple[str, ...] = (), full_history: bool = False
) -> RunPlan:
    """`labels` are the columns of which the command needs each series' latest value."""
    job = run.job
    inputs = open_inputs(job.input, run.staging_directory, labels, job.new_items)
    for completed_run_id in run.output.complete_pending():
        log.info("completed the half-published run %s", completed_run_id)
    require_same_job(job, run.output, run.kind)
    plan = resolve_job_plan(
        job, inputs, select_models, run.engines, run.staging_directory, run.metrics.timer, full_history
    )
    require_same_job(job, run.output, run.kind, plan.window.calendar.alias)
    return plan


def resolve_job_plan(
    job: Job,
    inputs: Inputs,
    select_models: ModelSelector,
    engines: EngineSelector,
    staging_directory: Location,
    timer: StageTimer,
    full_history: bool = False,
) -> RunPlan:
    """Resolves the plan of a job whose input is shuffled through staging files."""

    def shuffle_input() -> ShuffledInput[StagedFiles]:
        return stage_inputs(inputs, choose_engine(engines, inputs), staging_directory, timer)

    return resolve_plan(job, inputs, shuffle_input, select_models, ModelResolver.from_job(job), timer, full_history)


def choose_engine(engines: EngineSelector, inputs: Inputs, operation_count: float = 0) -> Engine:
    return engines.select_engine(inputs.sales.row_count > MIN_ROWS_FOR_RAY or operation_count > MIN_OPERATIONS_FOR_RAY)


def format_owner(kind: str, job: Job) -> str:
    """A run that publishes deletes the staging directories of failed runs with the same owner."""
    return f"{kind} {job.name}"
