"""`backtest`: scores models from rolling origins, and fits ensemble weights and calibration."""

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.backtesting.breakdowns import OVERALL, check_group_count
from chronos_dist.backtesting.fitting import EnsembleFitter
from chronos_dist.backtesting.launches import LAUNCH_SCORES_SCHEMA, score_launches
from chronos_dist.backtesting.rolling import run_backtest_windows
from chronos_dist.backtesting.scoring import WindowResult
from chronos_dist.backtesting.windows import choose_windows
from chronos_dist.config import Job, JobSource, load_job
from chronos_dist.config.models import BacktestModel, ModelSettings
from chronos_dist.errors import InputError
from chronos_dist.evaluation.metrics import METRIC_FIELDS, to_metrics
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.fits import save_fit
from chronos_dist.inference.model_support import list_unused_covariates, validate_model_support
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection, build_analog_ensemble, build_ensemble, get_context
from chronos_dist.limits import check_grid
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.runs.examples import build_example_schema
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.run import Run, open_run, plan_run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.storage.tables import DataFile
from chronos_dist.totals.aggregator import TotalsAggregator

SCORES_SCHEMA = pa.schema([("model", pa.string()), *METRIC_FIELDS])
BREAKDOWNS_SCHEMA = pa.schema(
    [("model", pa.string()), ("dimension", pa.string()), ("segment", pa.string()), *METRIC_FIELDS]
)


def backtest(job: JobSource = None, /, **overrides: Any) -> RunSummary:
    """The last window ends at the job's origin. The summary's `scores` are the rows of the table `scores`."""
    job = load_job(job, overrides)
    compared_models = _list_compared_models(job)
    needs_fit = any(settings.requires_fit for settings in compared_models.values())
    with open_run("backtest", job) as run:
        if needs_fit:
            ModelResolver.from_job(job).registry.validate_access()
        labels = (*job.input.static, *job.label_columns)
        plan = plan_run(run, partial(_select_models, job, compared_models), labels, full_history=True)
        fitters = [EnsembleFitter(compared_models[ensemble.name], ensemble) for ensemble in plan.models.ensembles]
        windows, notes = choose_windows(plan, job.backtest, needs_fit)
        run.metrics.model = ", ".join(compared_models)
        run.metrics.notes += notes

        calendar = plan.window.calendar
        scorable_windows = windows[1:] if needs_fit else windows  # the first has no fit yet
        origins = [calendar.to_time(window.origin.period) for window in scorable_windows[-job.backtest.windows :]]
        schemas = {
            "scores": SCORES_SCHEMA,
            "breakdowns": BREAKDOWNS_SCHEMA,
            "worst_misses": build_example_schema(calendar),
        }
        if job.new_items:
            schemas["launch_scores"] = LAUNCH_SCORES_SCHEMA

        with Publisher(run, plan, schemas, origins) as publisher:
            plan.audit_input(run.metrics.timer, windows[-1])
            files: dict[str, list[DataFile]] = {name: [] for name in schemas}
            with run.metrics.timer.measure_stage("forecast"):
                results = run_backtest_windows(run, plan, windows, fitters, TotalsAggregator.from_plan(job, plan))
                if analog_ensemble := plan.models.analog_ensemble:
                    rows = _backtest_launches(run, plan, analog_ensemble)
                    files["launch_scores"].append(publisher.writer.write_file("launch_scores", origins[-1], rows))

            for origin, result in zip(origins, results[-len(origins) :], strict=True):
                tables = _build_window_tables(result, origin, job.input.static)
                for table_name, rows in tables.items():
                    files[table_name].append(publisher.writer.write_file(table_name, origin, rows))
                run.metrics.scores += [{**row, "origin": origin} for row in tables["scores"].to_pylist()]
            run.metrics.series = results[-1].counters.series_count
            run.metrics.series_forecast = results[-1].counters.forecastable_count
            _save_fits(run, plan, fitters, len(windows))
            return publisher.publish(files)


def _list_compared_models(job: Job) -> dict[str, ModelSettings]:
    """Returns the settings of each model by label. The job's own is included whenever a forecast needs its fit."""
    job_model = BacktestModel(job.model.name)
    baseline = BacktestModel("seasonal-naive", calibrate=False if job.model.calibrate else None)
    compared_models = list(job.backtest.models or (job_model, baseline))
    if job.model.requires_fit and job.model not in [job.model.apply_candidate(entry) for entry in compared_models]:
        compared_models.insert(0, job_model)
    return {str(entry): job.model.apply_candidate(entry) for entry in compared_models}


def _select_models(job: Job, compared_models: dict[str, ModelSettings], resolver: ModelResolver) -> ModelSelection:
    ensembles = tuple(build_ensemble(name, settings, resolver) for name, settings in compared_models.items())
    context = max(get_context(compared_models[ensemble.name], ensemble) for ensemble in ensembles)
    check_grid(job.input.variate_count, context, job.horizon)
    notes = []
    for ensemble in ensembles:
        if ensemble.name == job.model.name:  # the other models may ignore the covariates
            validate_model_support(ensemble, job.input)
        if unused_covariates := list_unused_covariates(ensemble, job.input):
            notes.append(f"{ensemble.name} can't use {', '.join(unused_covariates)}")
    return ModelSelection(context, ensembles, build_analog_ensemble(job, resolver), tuple(notes))


def _backtest_launches(run: Run, plan: RunPlan, analog_ensemble: Ensemble) -> pa.Table:
    lat_pfns = [member.source for member in analog_ensemble.members if isinstance(member.source, Checkpoint)]
    rows = score_launches(run, plan, plan.models.ensembles[0].members[0], lat_pfns)
    run.metrics.launch_scores = rows.to_pylist()
    if not len(rows):
        run.metrics.notes.append("the table has too few launches to score the methods for new items on")
    return rows


def _build_window_tables(result: WindowResult, origin: date, static_names: Sequence[str]) -> dict[str, pa.Table]:
    rows = to_metrics(result.error_sums)
    for name in static_names:
        segments = rows.filter(pc.field("dimension") == f"static:{name}")["segment"]
        check_group_count(name, len(pc.unique(segments)))
    is_overall = pc.field("dimension") == OVERALL
    scores = rows.filter(is_overall).select(SCORES_SCHEMA.names)
    if not len(scores):
        raise InputError(
            f"no series has both a history and sales in the window after {origin}. "
            "Lower backtest.windows or the horizon."
        )
    breakdowns = rows.filter(~is_overall).select(BREAKDOWNS_SCHEMA.names)
    return {"scores": scores, "breakdowns": breakdowns, "worst_misses": result.worst_misses}


def _save_fits(run: Run, plan: RunPlan, fitters: list[EnsembleFitter], window_count: int) -> None:
    registry = ModelResolver.from_job(run.job).registry
    lineage = {
        "freq": plan.window.calendar.alias,
        "run_id": run.run_id,
        "input_version": plan.inputs.sales.version,
        "windows": window_count,
    }
    for fitter in fitters:
        if fitter.settings.requires_fit:
            number = save_fit(registry, run.job, fitter.settings, fitter.ensemble, plan.origin, lineage)
            run.metrics.notes.append(f"saved {fitter.ensemble.name} as fit {number}")
