"""The steps that all kinds of training share: the Ray Train run, and the registration of the candidate."""

from typing import Any

import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.models.checkpoint import Checkpoint, detect_family, find_stored_checkpoint
from chronos_dist.registry.models import MODEL_ARTIFACT_TYPE, ModelHistory
from chronos_dist.registry.store import Version
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.run import Run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.storage.location import Location
from chronos_dist.storage.markers import compute_fingerprint
from chronos_dist.storage.staging_directory import TRAINING_DIRECTORY
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.loop import MODEL_DIRECTORY, TrainingProgress, TrainingSpec
from chronos_dist.training.trainer import WindowSource, run_training

CANDIDATE_NAME = "candidate"
TRAININGS_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "version": pa.int64(),
        "promoted": pa.bool_(),
        "wql": pa.float64(),
        "incumbent": pa.string(),
        "incumbent_wql": pa.float64(),
    }
)


def get_checkpoint_directory(run: Run, plan: RunPlan, *dependencies: object) -> Location:
    """A rerun with the same job, origin and `dependencies` gets the same directory, and resumes from it."""
    job_settings = run.job.model_dump(exclude={"checks", "as_of", "origin"})
    return run.output.directory / TRAINING_DIRECTORY / compute_fingerprint(job_settings, plan.origin, *dependencies)


def train_candidate(
    run: Run,
    initial_model: Checkpoint | dict[str, Any],
    window_spec: WindowSpec,
    window_source: WindowSource,
    validation_file: Location,
    checkpoint_directory: Location,
) -> tuple[Checkpoint, TrainingProgress]:
    """`initial_model` is a checkpoint, or the config of a new model."""
    resources = run.engines.get_ray_engine().wait_for_training_resources()
    if isinstance(initial_model, Checkpoint):
        family = initial_model.family
    else:
        family = detect_family(CANDIDATE_NAME, initial_model)
    schedule = run.job.train.apply_family_defaults(family)
    spec = TrainingSpec(
        initial_model, schedule, window_spec, validation_file, checkpoint_directory, resources.thread_count
    )
    log_directory = run.output.directory / "tensorboard" / checkpoint_directory.basename
    progress = run_training(spec, window_source, resources, log_directory)
    if progress.has_diverged:
        checkpoint_directory.delete()
        raise InputError(
            f"training diverged: by step {progress.step} the validation loss had gone from "
            f"{progress.curve[0]['validation']:.3g} to {progress.curve[-1]['validation']:.3g}. Nothing was registered. "
            f"Lower train.learning_rate, which was {schedule.learning_rate:g}."
        )
    run.metrics.notes += [f"resumed from step {step}" for step in progress.resumed_at]
    run.metrics.notes += [
        f"{resources.worker_count} workers ran {progress.step:,} steps, and step {progress.best_step:,} validated best",
        f"they waited for data {progress.waited / progress.seconds:.1%} of the time; TensorBoard logs: {log_directory}",
    ]
    return find_stored_checkpoint(CANDIDATE_NAME, checkpoint_directory / MODEL_DIRECTORY), progress


def register_candidate(
    run: Run,
    plan: RunPlan,
    publisher: Publisher,
    history: ModelHistory,
    incumbent: Version | None,
    checkpoint_directory: Location,
    scores: dict[str, float],
    lineage: dict[str, Any],
) -> RunSummary:
    """`scores` has the WQL of the candidate and of the model that it must beat, or is empty if neither was scored."""
    model_directory = checkpoint_directory / MODEL_DIRECTORY
    files = {name: (model_directory / name).read() for name in model_directory.list_files()}
    lineage = {**lineage, "config": run.job.model_dump(mode="json"), "scores": scores, "run_id": run.run_id}
    version_number = history.registry.add_version(MODEL_ARTIFACT_TYPE, history.name, plan.origin, lineage, files)

    row: dict[str, Any] = dict.fromkeys(TRAININGS_SCHEMA.names)
    row |= {"name": history.name, "version": version_number, "promoted": False}
    if scores:
        (incumbent_name,) = scores.keys() - {CANDIDATE_NAME}
        row |= {"wql": scores[CANDIDATE_NAME], "incumbent": incumbent_name, "incumbent_wql": scores[incumbent_name]}
        if scores[CANDIDATE_NAME] < scores[incumbent_name]:
            row["promoted"] = history.promote_if_unchanged(incumbent, version_number)
            if not row["promoted"]:
                run.metrics.notes.append(
                    "the candidate won, but production has a version that it was not compared with"
                )
    run.metrics.trained = row

    file = publisher.writer.write_file("trainings", plan.origin, pa.Table.from_pylist([row], TRAININGS_SCHEMA))
    summary = publisher.publish({"trainings": [file]})
    checkpoint_directory.delete()
    return summary
