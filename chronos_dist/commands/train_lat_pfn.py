"""`train` for a LaT-PFN: it is trained on its synthetic prior alone, and scored on the input's launches."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np

from chronos_dist.backtesting.launches import score_launches
from chronos_dist.commands.corpora import VALIDATION_WINDOW_COUNT
from chronos_dist.commands.training_run import (
    CANDIDATE_NAME,
    TRAININGS_SCHEMA,
    get_checkpoint_directory,
    register_candidate,
    train_candidate,
)
from chronos_dist.config import Job
from chronos_dist.config.training import Architecture
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.resolver import ModelResolver, load_version_checkpoint
from chronos_dist.inference.selection import ModelSelection, build_ensemble
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.sources import ANALOG_BASELINE
from chronos_dist.registry.models import ModelHistory
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.run import Run, plan_run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.training.corpus import WindowSpec, save_array
from chronos_dist.training.prior import HELD_OUT_RATIO, Prior
from chronos_dist.training.trainer import WindowSource


def train_lat_pfn(run: Run, history: ModelHistory, architecture: Architecture) -> RunSummary:
    job = run.job
    if job.train.lora or job.train.corpora or job.origin == "per_series":
        raise InputError("a LaT-PFN takes no train.lora, train.corpora or origin: per_series. Remove them.")
    config = architecture.build_lat_pfn_config(job.horizon)
    window_spec = WindowSpec(config["chronos_config"]["context_length"], job.horizon)
    plan = plan_run(run, partial(_select_main_model, job, window_spec.context_length), job.match_columns)
    incumbent = history.get_production_version(plan.origin)
    incumbent_model = load_version_checkpoint(incumbent) if incumbent else None
    if incumbent_model and not incumbent_model.requires_examples:
        raise InputError(f"the model '{history.name}' is not a LaT-PFN. Give this one another train.name.")
    run.metrics.model = "a new LaT-PFN"
    run.metrics.series = plan.catalog.series_count

    with Publisher(run, plan, {"trainings": TRAININGS_SCHEMA}, [plan.origin]) as publisher:
        plan.audit_input(run.metrics.timer)
        example_count = config["chronos_config"]["examples"]
        episode_size = example_count + round(example_count * HELD_OUT_RATIO)
        prior = Prior(window_spec.context_length, window_spec.horizon, episode_size, job.train.seed)
        validation_file = run.staging_directory / "validation.npy"
        save_array(validation_file, replace(prior, seed=prior.seed + 1).sample_block(0, VALIDATION_WINDOW_COUNT))
        directory = get_checkpoint_directory(run, plan)
        with run.metrics.timer.measure_stage("forecast"):
            window_source = WindowSource(prior.sample_block, episode_size)
            candidate, progress = train_candidate(run, config, window_spec, window_source, validation_file, directory)
            scores = _score_gate(run, plan, candidate, incumbent_model)
        lineage: dict[str, object] = {
            "base": None,
            "inputs": [],
            "learned_until": None,
            "best_step": progress.best_step,
        }
        return register_candidate(run, plan, publisher, history, incumbent, directory, scores, lineage)


def _select_main_model(job: Job, context: int, resolver: ModelResolver) -> ModelSelection:
    """The gate blends the analogs' forecast with that of the job's model, as a forecast would."""
    return ModelSelection(context, (build_ensemble(job.model.name, job.model, resolver),))


def _score_gate(run: Run, plan: RunPlan, candidate: Checkpoint, incumbent: Checkpoint | None) -> dict[str, float]:
    """Returns the WQL of the method `auto`, averaged over ages: with the candidate, and with the incumbent if any."""
    incumbents = [incumbent] if incumbent else []
    candidate_method = Ensemble.from_analog_models(ANALOG_BASELINE, candidate).name
    incumbent_method = Ensemble.from_analog_models(ANALOG_BASELINE, *incumbents).name

    losses = defaultdict[str, list[float]](list)
    for row in score_launches(run, plan, plan.models.ensembles[0].members[0], [candidate, *incumbents]).to_pylist():
        if row["wql"] is not None:
            losses[row["method"]].append(row["wql"])
    if not losses[incumbent_method]:
        run.metrics.notes.append(
            "the table has too few launches to score it; to use it, run chronos-dist models promote"
        )
        return {}
    return {
        CANDIDATE_NAME: float(np.mean(losses[candidate_method])),
        incumbent_method: float(np.mean(losses[incumbent_method])),
    }
