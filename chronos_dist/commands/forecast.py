"""`forecast`: forecasts every series of a pinned input, and publishes the tables atomically."""

import logging
from functools import partial
from typing import Any

import numpy as np

from chronos_dist.config import Job, JobSource, load_job
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.engines.protocol import Engine
from chronos_dist.inference.selection import select_forecast_models
from chronos_dist.ingestion.file_staging import split_hash_space
from chronos_dist.new_items.collection import build_analog_rules, collect_new_series_analogs
from chronos_dist.new_items.forecaster import AnalogForecaster
from chronos_dist.pipeline.covariances import CovarianceEstimator
from chronos_dist.pipeline.forecast import ForecastTask, ShardMarker, ShardResult, write_group_totals
from chronos_dist.pipeline.forecast_tables import ForecastTables
from chronos_dist.pipeline.stages import StageConfig, run_model
from chronos_dist.runs.checks import require_plausible_forecast
from chronos_dist.runs.column_names import resolve_job_names
from chronos_dist.runs.examples import merge_examples
from chronos_dist.runs.inference_setup import configure_inference
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher, TableWriter
from chronos_dist.runs.result_tables import require_forecast_series
from chronos_dist.runs.run import Run, choose_engine, open_run, plan_run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.storage.markers import MarkerStore, compute_fingerprint
from chronos_dist.storage.tables import DataFile
from chronos_dist.totals.aggregator import add_copula_levels, split_merge_tasks

log = logging.getLogger(__name__)


def forecast(job: JobSource = None, /, **overrides: Any) -> RunSummary:
    """Runs a job given as a path, a dict or a `Job`. On bad input it raises InputError and publishes nothing."""
    job = load_job(job, overrides)
    resolve_job_names(job)  # a reserved column name is reported before the input is read
    with open_run("forecast", job) as run:
        plan = plan_run(run, partial(select_forecast_models, job), job.label_columns)
        tables = ForecastTables.from_plan(job, plan)
        run.metrics.model = plan.models.model_name
        with Publisher(run, plan, tables.schemas, [plan.origin]) as publisher:
            plan.audit_input(run.metrics.timer)
            series_count = plan.catalog.series_count
            log.info("forecasting %s series from %s (%s)", f"{series_count:,}", plan.origin, plan.window.calendar.alias)
            with run.metrics.timer.measure_stage("forecast"):
                results = _forecast_shards(run, plan, tables, publisher.writer)
                files = _collect_files(plan, tables, results, publisher.writer, choose_engine(run.engines, plan.inputs))

            counters = sum((result.statistics.counters for result in results), SeriesCounters())
            require_forecast_series(counters)
            _record_metrics(run, results, counters)
            volumes = np.sum([result.statistics.volumes for result in results], axis=0)
            require_plausible_forecast(run, plan, counters, volumes)

            top_sellers = merge_examples([result.statistics.top_sellers for result in results])
            files["top_sellers"] = [publisher.writer.write_file("top_sellers", plan.origin, top_sellers)]
            return publisher.publish(files)


def _forecast_shards(run: Run, plan: RunPlan, tables: ForecastTables, writer: TableWriter) -> list[ShardResult]:
    job = run.job
    models = plan.models
    shard_count = plan.shard_count
    analog_forecaster = None
    if models.analog_ensemble:
        engine = choose_engine(run.engines, plan.inputs)
        library_file = collect_new_series_analogs(plan, plan.window, build_analog_rules(job, plan), engine)
        analog_forecaster = AnalogForecaster(library_file, models.analog_ensemble)
        shard_count = max(shard_count, analog_forecaster.min_shard_count)
    run.metrics.shards = shard_count

    setup = configure_inference(run, plan, models.ensembles, models.analog_ensemble)
    setup.record_in(run.metrics)
    request = plan.build_request(job.quantiles, job.backtest.season)
    covariances = None
    if tables.totals:
        estimator = CovarianceEstimator(plan, setup, tables.totals.aggregator.hierarchy, request)
        (covariances,) = estimator.estimate_covariances(models.ensembles[0].members[0], [plan.window])
        request = add_copula_levels(request)

    # Of the cluster, only the precision affects the result, so a rerun on another cluster can reuse shards.
    fingerprint = compute_fingerprint(
        job.model_dump(exclude={"engine", "checks", "train", "as_of", "origin"}),
        plan.inputs.fingerprint,
        plan.window.origin,
        models,
        shard_count,
        setup.predictor_factory.placement.precisions,
    )
    task = ForecastTask(
        source=plan.source,
        config=StageConfig(plan.window, request, models.ensembles, analog_forecaster),
        tables=tables,
        writer=writer,
        origin=plan.origin,
        markers=MarkerStore.open(ShardMarker, run.staging_directory, fingerprint),
        covariances=covariances,
        seed=job.model.seed,
    )
    pipeline = Pipeline(task.prepare, setup.predictor_factory, run_model, task.finalize)
    output = setup.engine.run_pipeline(pipeline, split_hash_space(shard_count), "forecasting")
    run.metrics.add_worker_seconds(output.step_seconds)
    return output.results


def _collect_files(
    plan: RunPlan, tables: ForecastTables, results: list[ShardResult], writer: TableWriter, engine: Engine
) -> dict[str, list[DataFile]]:
    """Lists the shards' files by table, and writes the totals of the groups that span shards."""
    files: dict[str, list[DataFile]] = {name: [] for name in tables.schemas}
    partial_sums = []
    for result in results:
        partial_sums += result.statistics.partial_sums
        for table_name, file in result.files.items():
            files[table_name].append(file)
    if tables.totals and partial_sums:
        write_groups = partial(write_group_totals, tables.totals, writer, plan.origin, partial_sums)
        files["totals"] += engine.map(write_groups, split_merge_tasks(partial_sums), "summing groups")
    return files


def _record_metrics(run: Run, results: list[ShardResult], counters: SeriesCounters) -> None:
    metrics = run.metrics
    worker_ids = [result.worker_id for result in results if result.worker_id]
    metrics.series = counters.series_count
    metrics.series_forecast = counters.forecast_count
    metrics.series_skipped = counters.skipped_counts.total()
    metrics.skipped = counters.skip_reasons
    metrics.forecast_rows = counters.forecast_count * len(run.job.input.target) * run.job.horizon
    metrics.model_loads = len(set(worker_ids))
    metrics.shards_reused = len(results) - len(worker_ids)
    metrics.notes += _format_notes(counters, run.job)


def _format_notes(counters: SeriesCounters, job: Job) -> list[str]:
    gap_treatment = "read as 0" if job.input.gaps == "zero" else "masked"
    notes = [
        (counters.matched_count, "new series were forecast from analogs"),
        (
            counters.widened_match_count,
            "of them got analogs from a wider group, since too few share all of their attributes",
        ),
        (
            counters.unmatched_count,
            "new series have no analogs: no predecessor, and too few earlier launches or series of last year",
        ),
        (
            counters.unused_predecessor_count,
            "new series name a predecessor that has no sales, or that new_items.sources excludes",
        ),
        (counters.infinite_value_count, "infinite values were masked"),
        (counters.absent_period_count, f"periods without a row were {gap_treatment}"),
        (counters.plan_hole_count, "values are missing from the plan"),
        (counters.fallback_count, "series could not be fitted, and got seasonal-naive"),
    ]
    for flag in ("plan_holes", "short_history", "outlier"):
        notes.append((counters.flag_counts[flag], f"series are flagged {flag}"))
    return [f"{count:,} {text}" for count, text in notes if count]
