"""`score`: compares the published forecasts with the sales that have arrived since."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from chronos_dist.config import JobSource, load_job
from chronos_dist.engines.protocol import Engine
from chronos_dist.errors import InputError
from chronos_dist.evaluation.ground_truth import GroundTruth
from chronos_dist.evaluation.metrics import METRIC_FIELDS, Errors, merge_sums, to_metrics, to_sums_table
from chronos_dist.inference.selection import ModelSelection
from chronos_dist.ingestion.file_staging import StagedFiles, split_table
from chronos_dist.runs.column_names import parse_quantile_name, resolve_job_names
from chronos_dist.runs.identity import list_published_runs
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.run import Run, choose_engine, open_run, plan_run
from chronos_dist.runs.summary import RunSummary, build_summary
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.columns import Columns
from chronos_dist.series.layout import Layout
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard, from_fragments
from chronos_dist.series.shuffle.split import TableSplitter
from chronos_dist.series.time.calendar import Calendar
from chronos_dist.storage.sources.delta_source import open_delta
from chronos_dist.storage.sources.snapshot import Snapshot
from chronos_dist.storage.staging import HashRange
from chronos_dist.storage.tables import QUANTILE_COLUMN_PATTERN, read_all_rows

ACCURACY_SCHEMA = pa.schema(
    [
        ("model", pa.string()),
        *METRIC_FIELDS,
        ("steps", pa.int64()),
        ("horizon", pa.int64()),
        ("forecast_run_id", pa.string()),
    ]
)


@dataclass(frozen=True)
class PublishedForecast:
    run_id: str
    origin: date
    model_name: str
    horizon: int
    known_step_count: int  # the steps whose sales have arrived
    staged_files: tuple[tuple[str, ...], ...] = ()  # for each target


def score(job: JobSource = None, /, **overrides: Any) -> RunSummary:
    """Scores each origin of the job until the sales cover its horizon. The summary's `scores` are the new rows."""
    job = load_job(job, overrides)
    with open_run("score", job) as run:
        if not list_published_runs(run.output, job.name, "forecast"):
            raise InputError(
                f"{run.output.directory} has no forecasts of job '{job.name}'. Check name and output.path."
            )
        plan = plan_run(run, lambda _: ModelSelection(context=1), full_history=True)
        engine = choose_engine(run.engines, plan.inputs)
        run.metrics.engine = engine.name
        run.metrics.series = plan.catalog.series_count

        snapshot = open_delta(run.output.directory / "forecasts", None)
        forecasts = []
        for forecast in _list_unscored_forecasts(run, plan.window, snapshot):
            with run.metrics.timer.measure_stage("split"):
                forecasts.append(_stage_forecast(run, plan, snapshot, forecast, engine))
        with run.metrics.timer.measure_stage("forecast"):
            rows_by_origin = _compute_accuracy(plan, forecasts, job.backtest.season, engine)
        if not rows_by_origin:
            return build_summary(run, plan, status="idle")

        with Publisher(run, plan, {"accuracy": ACCURACY_SCHEMA}, list(rows_by_origin)) as publisher:
            files = []
            for origin, row in rows_by_origin.items():
                table = pa.Table.from_pylist([row], ACCURACY_SCHEMA)
                files.append(publisher.writer.write_file("accuracy", origin, table))
                run.metrics.scores.append({**row, "origin": origin})
            return publisher.publish({"accuracy": files})


def _list_unscored_forecasts(run: Run, window: Window, snapshot: Snapshot) -> list[PublishedForecast]:
    """Returns the stored forecasts that have some actual values and no score for their full horizon, oldest first."""
    accuracy_table = run.output.get_table("accuracy").open()
    scored_rows = read_all_rows(accuracy_table).to_pylist() if accuracy_table else []
    fully_scored_ids = {row["forecast_run_id"] for row in scored_rows if row["steps"] == row["horizon"]}
    partitions = [file_slice.partition_values for file_slice in snapshot.file_slices]
    stored_origins = {partition["origin"] for partition in partitions if partition["job"] == run.job.name}
    latest_runs = {row["origin"]: row for row in list_published_runs(run.output, run.job.name, "forecast")}
    last_known_period = window.origin.period - 1 if window.origin.is_masked else window.origin.period

    forecasts = []
    for origin, row in sorted(latest_runs.items()):
        horizon = row["config"]["horizon"]
        known_step_count = min(horizon, last_known_period - window.calendar.find_period(origin))
        if known_step_count > 0 and origin in stored_origins and row["run_id"] not in fully_scored_ids:
            forecasts.append(PublishedForecast(row["run_id"], origin, row["model"], horizon, known_step_count))
    return forecasts


def _stage_forecast(
    run: Run, plan: RunPlan, snapshot: Snapshot, forecast: PublishedForecast, engine: Engine
) -> PublishedForecast:
    """Shuffles the rows of one forecast by the same key hash as the sales."""
    layout = run.job.input
    output_names = resolve_job_names(run.job)
    key_names = tuple(output_names[name] for name in layout.keys)
    time_name = output_names[layout.time]
    stored_names = snapshot.reader.schema.names
    for name in (*key_names, time_name):
        if name not in stored_names:
            raise InputError(f"{snapshot.name} has no column '{name}'. Use the job that wrote the forecasts.")

    value_names = ("step", "mean", *(name for name in stored_names if QUANTILE_COLUMN_PATTERN.fullmatch(name)))
    key_schema = pa.schema(zip(key_names, plan.inputs.columns.key_schema.types, strict=True))
    columns = Columns(Layout(keys=key_names, time=time_name, target=value_names), key_schema, frozenset())
    partition = {"job": run.job.name, "origin": forecast.origin}
    file_slices = [file_slice for file_slice in snapshot.file_slices if file_slice.partition_values == partition]
    snapshot = replace(snapshot, file_slices=file_slices)

    staged_files = []
    for index, target in enumerate(layout.target):
        where = "target = '{}'".format(target.replace("'", "''")) if len(layout.target) > 1 else None
        splitter = TableSplitter(
            snapshot.reader, columns, value_names, where, plan.source.staging, plan.window.calendar
        )
        splits = split_table(f"forecasts-{forecast.run_id}-{index}", snapshot, splitter, engine, run.run_id)
        staged_files.append(tuple(split.file for split in splits))
    return replace(forecast, staged_files=tuple(staged_files))


def _compute_accuracy(
    plan: RunPlan, forecasts: list[PublishedForecast], season: int | None, engine: Engine
) -> dict[date, dict[str, Any]]:
    """Returns the row of `accuracy` for each origin that has at least one actual value."""
    if not forecasts:
        return {}
    score_shard = partial(_score_shard, plan.source, plan.window, forecasts, season or plan.window.calendar.season)
    metrics_by_run = {}
    for row in to_metrics(merge_sums(engine.map(score_shard, plan.hash_ranges, "scoring"))).to_pylist():
        metrics_by_run[row.pop("run")] = row

    rows = {}
    for forecast in forecasts:
        if forecast.run_id in metrics_by_run:
            rows[forecast.origin] = metrics_by_run[forecast.run_id] | {
                "model": forecast.model_name,
                "steps": forecast.known_step_count,
                "horizon": forecast.horizon,
                "forecast_run_id": forecast.run_id,
            }
    return rows


def _score_shard(
    source: StagedFiles, window: Window, forecasts: list[PublishedForecast], season: int, hash_range: HashRange
) -> pa.Table:
    sales = source.read_shard(hash_range)
    ground_truth = GroundTruth(sales, window, season)
    error_sums = []
    for forecast in forecasts:
        for target_index, files in enumerate(forecast.staged_files):
            forecast_rows = from_fragments(source.staging.read(files, hash_range), None)
            origins, levels, values = _pivot_forecast(forecast_rows, window.calendar, forecast.horizon)
            sales_indices = sales.find_series_indices(forecast_rows.keys)
            has_sales = sales_indices >= 0
            actuals = ground_truth.get_actuals(sales_indices[has_sales], origins[has_sales], forecast.horizon)
            errors = Errors(
                actuals.select_target(target_index), values[has_sales, ..., 1:], levels, values[has_sales, ..., 0]
            )
            error_sums.append(to_sums_table(errors.sum_by_group(0, 1), run=forecast.run_id))
    return pa.concat_tables(error_sums)


def _pivot_forecast(forecast_rows: Shard, calendar: Calendar, horizon: int) -> tuple[Ints, list[float], Floats]:
    """Returns each series' origin, the quantile levels, and [series, 1, step, 1 + level] with the mean first."""
    rows = forecast_rows.sales
    steps = rows.values["step"].astype(np.int64)
    origins = np.zeros(len(forecast_rows), dtype=np.int64)
    origins[rows.series_indices] = calendar.to_periods(rows.ticks) - steps

    quantile_names = []
    for name, column in rows.values.items():
        # The levels of other runs are columns of the table too, and null in this run's rows.
        if QUANTILE_COLUMN_PATTERN.fullmatch(name) and not np.isnan(column).all():
            quantile_names.append(name)
    values = np.full((len(forecast_rows), 1, horizon, 1 + len(quantile_names)), np.nan)
    values[rows.series_indices, 0, steps - 1] = np.stack(
        [rows.values[name] for name in ("mean", *quantile_names)], axis=-1
    )
    return origins, [parse_quantile_name(name) for name in quantile_names], values
