"""`check`: describes the input and the plan of a forecast, without running a model or writing a table."""

import logging
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chronos_dist.commands.check_report import CheckReport
from chronos_dist.config import Job, JobSource, load_job
from chronos_dist.config.totals import TotalsSettings
from chronos_dist.engines.protocol import Engine
from chronos_dist.engines.selection import EngineSelector
from chronos_dist.engines.timer import StageTimer
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection, get_configured_context, select_forecast_models
from chronos_dist.ingestion.file_staging import StagedFiles, split_hash_space
from chronos_dist.ingestion.inputs import open_inputs
from chronos_dist.limits import check_grid
from chronos_dist.models.sources import ANALOG_BASELINE
from chronos_dist.new_items.collection import build_analog_rules, collect_new_series_analogs
from chronos_dist.new_items.forecaster import AnalogForecaster
from chronos_dist.pipeline.forecast_tables import ForecastTables
from chronos_dist.pipeline.stages import StageConfig, prepare_batch, read_shard
from chronos_dist.runs.column_names import resolve_job_names
from chronos_dist.runs.identity import require_same_job
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import validate_schemas
from chronos_dist.runs.result_tables import require_forecast_series
from chronos_dist.runs.run import choose_engine, resolve_job_plan
from chronos_dist.series.keys import describe_key
from chronos_dist.series.preprocessing.audit import audit_counters
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.key_review import find_inactive_groups, find_similar_keys, write_key_statistics
from chronos_dist.series.time.origin import NotLoadedError
from chronos_dist.storage.location import Location
from chronos_dist.storage.publishing import Output
from chronos_dist.storage.sources.discovery import read_source_signature
from chronos_dist.storage.staging import HashRange
from chronos_dist.storage.staging_directory import open_staging_directory
from chronos_dist.totals.lead_times import read_lead_times

POLL_SECONDS = 15
KEY_STATISTICS_DIRECTORY = "keys"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    """The findings in one shard, or merged across shards."""

    counters: SeriesCounters
    kind_counts: Counter[str]
    examples: dict[str, str]
    problems: list[str]


def check(job: JobSource = None, /, **overrides: Any) -> CheckReport:
    """The report's `problem` is the error with which a forecast of this job would stop, if any."""
    return check_job(job, overrides)


def check_job(
    job_source: JobSource, overrides: Mapping[str, Any], *, data_only: bool = False, wait_seconds: float | None = None
) -> CheckReport:
    """With `wait_seconds`, waits until all rows of the origin are loaded. The input is reread only if it changed."""
    job = load_job(job_source, overrides)
    if wait_seconds is None:
        return _build_report(job, data_only)

    deadline = time.monotonic() + wait_seconds
    checked_state = None
    problem = ""
    while True:
        state = read_source_signature(job.input.path)
        if state != checked_state:
            checked_state = state
            try:
                report = _build_report(job, data_only)
            except NotLoadedError as error:
                problem = str(error)
            else:
                if not report.masked:
                    return report
                problem = f"the origin is incomplete: {report.notes[-1]}. Load the rest."
            log.info("waiting, since %s", problem)
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise NotLoadedError(f"after {wait_seconds:g} seconds, {problem}")
        time.sleep(min(remaining_seconds, POLL_SECONDS))


def _build_report(job: Job, data_only: bool) -> CheckReport:
    problems: list[str] = []
    with ExitStack() as stack:
        engines = EngineSelector(job.engine)
        if job.output and engines.is_distributed:  # the workers need a shared directory
            output_directory = Location.parse(job.output.path).require_accessible()
            staging_directory = stack.enter_context(open_staging_directory(output_directory, uuid.uuid4().hex))
        else:
            staging_directory = Location.parse(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs = open_inputs(job.input, staging_directory, job.label_columns, job.new_items)
        stack.enter_context(engines)
        select_models = partial(_select_models, job, data_only, problems)
        plan = resolve_job_plan(job, inputs, select_models, engines, staging_directory, StageTimer())

        inspection, shard_count = _inspect_catalog(job, plan, choose_engine(engines, inputs))
        inactive_groups = find_inactive_groups(staging_directory / KEY_STATISTICS_DIRECTORY, plan.window)
        similar_keys = find_similar_keys(staging_directory / KEY_STATISTICS_DIRECTORY, inputs.columns.key_schema)

    counters = inspection.counters
    table_names: tuple[str, ...] = ()
    with _collect_problem(problems):
        resolve_job_names(job)
        if plan.models.ensembles:
            table_names = _validate_output(job, plan)
        audit_counters(counters, inspection.examples.get("gap"), plan.window)
        require_forecast_series(counters)
    problems += inspection.problems

    return CheckReport(
        input_path=inputs.sales.name,
        rows=plan.catalog.row_count,
        freq=plan.window.calendar.alias,
        origin=plan.origin,
        masked=plan.window.origin.is_masked,
        notes=plan.window.origin.notes,
        series=counters.series_count,
        gap_share=counters.absent_period_count / max(1, counters.period_count),
        kinds=dict(inspection.kind_counts),
        skipped=counters.skip_reasons,
        examples=inspection.examples,
        plan_holes=counters.plan_hole_count,
        silent=inactive_groups,
        look_alikes=similar_keys,
        problem=problems[0] if problems else None,
        models=plan.models,
        horizon=job.horizon,
        shards=shard_count,
        tables=table_names,
    )


@contextmanager
def _collect_problem(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def _select_models(job: Job, data_only: bool, problems: list[str], resolver: ModelResolver) -> ModelSelection:
    """If the models cannot be resolved, the input is still described, with the context in the settings."""
    if not data_only:
        with _collect_problem(problems):
            return select_forecast_models(job, resolver)
    context = get_configured_context(job.model)
    check_grid(job.input.variate_count, context, job.horizon)
    return ModelSelection(context)


def _validate_output(job: Job, plan: RunPlan) -> tuple[str, ...]:
    """Returns the names of the tables that a forecast would write."""
    schemas = ForecastTables.from_plan(job, plan).schemas
    if job.output:
        output = Output.open_for_writing(job.output.path)
        require_same_job(job, output, "forecast", plan.window.calendar.alias)
        validate_schemas(output, schemas, plan.window.calendar.time_type)
    return tuple(schemas)


def _inspect_catalog(job: Job, plan: RunPlan, engine: Engine) -> tuple[Inspection, int]:
    """Returns the merged findings, and the number of shards that a forecast would use."""
    shard_count = plan.shard_count
    analog_forecaster = None
    if job.new_items:
        library_file = collect_new_series_analogs(plan, plan.window, build_analog_rules(job, plan), engine)
        analog_forecaster = AnalogForecaster(library_file, Ensemble.from_analog_models(ANALOG_BASELINE))
        shard_count = max(shard_count, analog_forecaster.min_shard_count)
    config = StageConfig(plan.window, plan.build_request(levels=()), (), analog_forecaster)
    inspect = partial(_inspect_shard, plan.source, config, job.totals)
    return _merge_inspections(engine.map(inspect, split_hash_space(shard_count), "checking")), shard_count


def _inspect_shard(
    source: StagedFiles, config: StageConfig, totals: TotalsSettings | None, hash_range: HashRange
) -> Inspection:
    shard = read_shard(source, hash_range)
    write_key_statistics(
        shard, config.window, source.staging.directory / KEY_STATISTICS_DIRECTORY / f"{hash_range.index}.parquet"
    )
    _, prepared = prepare_batch(shard, config)
    assembled = prepared.assembled
    examples = {"gap": assembled.example_gap} if assembled.example_gap else {}

    flags = prepared.prepared_batch.flags
    masks = {"short": flags.is_short, "outlier": flags.has_outlier, "signed": flags.is_signed, "counts": flags.is_count}
    kind_counts = Counter[str]()
    for kind, mask in masks.items():
        series_indices = np.flatnonzero(mask.any(axis=1) & assembled.has_history)
        kind_counts[kind] = len(series_indices)
        if len(series_indices) and kind != "counts":
            examples[kind] = describe_key(assembled.keys, int(series_indices[0]))
    if config.analog_forecaster:
        kind_counts["new"] = assembled.counters.matched_count + assembled.counters.unmatched_count
    for reason in assembled.counters.skipped_counts:
        examples[reason] = describe_key(assembled.skipped_keys, assembled.skip_reasons.index(reason))

    problems: list[str] = []
    if totals:
        with _collect_problem(problems):
            read_lead_times(totals, shard, assembled)
    counters = replace(assembled.counters, forecast_count=len(assembled.batch))
    return Inspection(counters, kind_counts, examples, problems)


def _merge_inspections(inspections: list[Inspection]) -> Inspection:
    counters = SeriesCounters()
    kind_counts = Counter[str]()
    examples: dict[str, str] = {}
    problems = []
    for inspection in inspections:
        counters += inspection.counters
        kind_counts.update(inspection.kind_counts)
        examples |= inspection.examples
        problems += inspection.problems
    return Inspection(counters, kind_counts, examples, problems)
