"""`train`: registers a candidate, and promotes it if it beats the incumbent on a horizon that neither has seen."""

from dataclasses import replace
from functools import partial
from typing import Any

from chronos_dist.backtesting.breakdowns import OVERALL
from chronos_dist.backtesting.fitting import EnsembleFitter
from chronos_dist.backtesting.rolling import run_backtest_windows
from chronos_dist.commands.corpora import build_window_spec, stage_corpora
from chronos_dist.commands.train_lat_pfn import train_lat_pfn
from chronos_dist.commands.training_run import (
    CANDIDATE_NAME,
    TRAININGS_SCHEMA,
    get_checkpoint_directory,
    register_candidate,
    train_candidate,
)
from chronos_dist.config import Job, JobSource, load_job
from chronos_dist.config.models import AUTO, SMALL_MODEL
from chronos_dist.errors import InputError
from chronos_dist.evaluation.metrics import to_metrics
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.resolver import REGISTRY_PREFIX, ModelResolver, load_version_checkpoint
from chronos_dist.inference.selection import ModelSelection, select_ensemble
from chronos_dist.limits import check_grid
from chronos_dist.models.checkpoint import DEFAULT_CONTEXT_LENGTH, Checkpoint
from chronos_dist.models.sources import ModelSource, find_model
from chronos_dist.registry.models import PRODUCTION_ALIAS, ModelHistory
from chronos_dist.registry.store import Version, to_datetime
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.run import Run, open_run, plan_run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.training.corpus import MIN_HISTORY_LENGTH
from chronos_dist.training.sampler import WindowSampler
from chronos_dist.training.trainer import WindowSource


def train(job: JobSource = None, /, **overrides: Any) -> RunSummary:
    """The last horizon up to the origin is the gate's, the one before it validates, and the rest is trained on."""
    job = load_job(job, overrides)
    with open_run("train", job) as run:
        if run.engines.is_spark:
            raise InputError("training runs on Ray Train, not on Spark. Set engine.kind=ray.")
        history = ModelHistory(ModelResolver.from_job(job).registry, job.train.name or job.name)
        history.registry.validate_access()
        if job.train.scratch and job.train.scratch.is_lat_pfn:
            return train_lat_pfn(run, history, job.train.scratch)
        return _train_chronos(run, history)


def _train_chronos(run: Run, history: ModelHistory) -> RunSummary:
    job = run.job
    plan = plan_run(run, partial(_select_base_model, job, history), full_history=True)
    if plan.catalog.period_count <= 2 * job.horizon + MIN_HISTORY_LENGTH:
        raise InputError(
            f"the data span {plan.catalog.period_count:,} periods, too few to keep two horizons of {job.horizon} "
            "out of training. Lower the horizon."
        )
    training_origin = plan.build_earlier_window(2 * job.horizon).origin
    gate_window = plan.build_earlier_window(job.horizon)
    calendar = plan.window.calendar
    learned_until = to_datetime(calendar.to_time(gate_window.origin.period))

    base = _get_base_checkpoint(plan)
    incumbent = history.get_production_version(plan.origin)
    gate_model = _choose_gate_model(incumbent, base)
    for model in (base, gate_model):
        if model and model.learned_until and model.learned_until > learned_until:
            raise InputError(
                f"{model.name} has learned from the last horizon, so the gate cannot use it. "
                "Train again when there are more sales, or lower the horizon."
            )
    run.metrics.model = base.name if base else "a new T5"
    run.metrics.series = plan.catalog.series_count

    with Publisher(run, plan, {"trainings": TRAININGS_SCHEMA}, [plan.origin]) as publisher:
        plan.audit_input(run.metrics.timer, gate_window)
        horizon = min(job.horizon, base.native_horizon) if base else job.horizon
        window_spec = build_window_spec(job.input, plan.models.context, horizon)
        staged = stage_corpora(run, plan, window_spec, training_origin, gate_window.origin)
        input_fingerprints = [inputs.fingerprint for inputs in staged.inputs]
        directory = get_checkpoint_directory(run, plan, base.revision if base else None, input_fingerprints)

        initial_model: Checkpoint | dict[str, Any]
        if base:
            initial_model = base
        else:
            assert job.train.scratch
            initial_model = job.train.scratch.build_t5_config(window_spec.context_length, window_spec.horizon)
        window_source = WindowSource(
            WindowSampler(staged.corpora, window_spec, job.train.seed).sample_block, job.input.variate_count
        )
        with run.metrics.timer.measure_stage("forecast"):
            candidate, progress = train_candidate(
                run, initial_model, window_spec, window_source, staged.validation_file, directory
            )
            scores = _score_gate(run, plan, gate_window, [candidate, gate_model])
        lineage = {
            "base": {"name": base.name, "revision": base.revision} if base else None,
            "inputs": [{"path": inputs.sales.name, "version": inputs.sales.version} for inputs in staged.inputs],
            "training_cutoff": str(calendar.to_time(training_origin.period)),
            "learned_until": learned_until.isoformat(),
            "best_step": progress.best_step,
        }
        return register_candidate(run, plan, publisher, history, incumbent, directory, scores, lineage)


def _select_base_model(job: Job, history: ModelHistory, resolver: ModelResolver) -> ModelSelection:
    """The selection has no ensemble if a new model is trained."""
    if job.train.scratch:
        if job.input.covariates or job.input.holidays or job.train.lora:
            raise InputError("a T5 from scratch takes neither covariates nor LoRA. Remove them, or train.scratch.")
        context = job.model.context or DEFAULT_CONTEXT_LENGTH
        check_grid(job.input.variate_count, context, job.horizon)
        return ModelSelection(context)

    name = job.train.base or job.model.name
    production_names = (f"{REGISTRY_PREFIX}{history.name}", f"{REGISTRY_PREFIX}{history.name}@{PRODUCTION_ALIAS}")
    if name in production_names and not history.get_production_version(resolver.origin):
        raise InputError(f"{name} has no version to start from yet. Set train.base, such as to {SMALL_MODEL}.")
    source = None if name == AUTO else resolver.resolve_model(name)
    if not isinstance(source, Checkpoint) or source.is_delegated:
        raise InputError(f"'{name}' can't be trained. Set train.base to a Chronos-T5, Bolt or Chronos-2 checkpoint.")
    return select_ensemble(
        job, Ensemble.from_member(EnsembleMember(source, source.resolve_context_length(job.model.context)))
    )


def _get_base_checkpoint(plan: RunPlan) -> Checkpoint | None:
    if not plan.models.ensembles:
        return None
    source = plan.models.ensembles[0].members[0].source
    assert isinstance(source, Checkpoint)
    return source


def _choose_gate_model(incumbent: Version | None, base: Checkpoint | None) -> ModelSource:
    """Returns the model that the candidate must beat."""
    if incumbent is None:
        return base or find_model("seasonal-naive")
    checkpoint = load_version_checkpoint(incumbent)
    if checkpoint.requires_examples:
        raise InputError(f"the model '{incumbent.name}' is a LaT-PFN. Give this one another train.name.")
    return checkpoint


def _score_gate(run: Run, plan: RunPlan, window: Window, models: list[ModelSource]) -> dict[str, float]:
    """Returns the WQL of each model by name."""
    settings = replace(run.job.model, name=CANDIDATE_NAME, calibrate=False)
    fitters = []
    for model in models:
        member = EnsembleMember(model, model.resolve_context_length(settings.context))
        fitters.append(EnsembleFitter(settings, Ensemble.from_member(member)))
    (result,) = run_backtest_windows(run, plan, [window], fitters)
    rows = to_metrics(result.error_sums).to_pylist()
    scores = {row["model"]: row["wql"] for row in rows if row["dimension"] == OVERALL}
    if scores.get(CANDIDATE_NAME) is None:
        raise InputError("the last horizon has no sales to score the candidate on. Choose another origin.")
    return {model.name: scores[model.name] for model in models}
