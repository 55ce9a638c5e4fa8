"""The loop of each Ray Train worker: it trains, validates, saves checkpoints, and finally exports the best model."""

import json
import math
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
from torch import distributed

from chronos_dist.models.checkpoint import Checkpoint, detect_family
from chronos_dist.models.families.lat_pfn import LatPfn
from chronos_dist.models.families.t5 import T5
from chronos_dist.models.loading import TrainableNetwork, load_network
from chronos_dist.series.batch import Floats
from chronos_dist.storage.location import Location
from chronos_dist.training.corpus import WindowSpec, load_array
from chronos_dist.training.lora import merge_lora
from chronos_dist.training.settings import Schedule
from chronos_dist.training.stepper import TrainingStep

STATE_FILE = "state.pt"
PROGRESS_FILE = "progress.json"
MODEL_DIRECTORY = "model"


@dataclass(frozen=True)
class TrainingSpec:
    base: Checkpoint | dict[str, Any]  # a checkpoint to fine-tune, or the config of a model to train from scratch
    schedule: Schedule
    window_spec: WindowSpec
    validation_file: Location  # an array of windows
    output_directory: Location  # for checkpoints, the progress file and the trained model
    thread_count: int


@dataclass
class TrainingProgress:
    """The state of a training run. The field names are keys in the progress file and in checkpoints."""

    curve: list[dict[str, Any]] = field(default_factory=list)  # "step", and the "training" and "validation" losses
    best_step: int = 0
    seconds: float = 0
    waited: float = 0  # seconds spent waiting for data, after the first batch; a key of the progress file
    resumed_at: list[int] = field(default_factory=list)  # steps
    finished: bool = False

    @classmethod
    def read(cls, directory: Location) -> "TrainingProgress":
        file = directory / PROGRESS_FILE
        return cls(**json.loads(file.read())) if file.exists() else cls()

    @property
    def step(self) -> int:
        return int(self.curve[-1]["step"]) if self.curve else 0

    @property
    def validation_losses(self) -> list[float]:
        """The validation losses after step 0."""
        return [point["validation"] for point in self.curve[1:]]

    @property
    def has_diverged(self) -> bool:
        """Whether a validation loss is not finite, or training ended with all of them above twice the initial loss."""
        if not all(math.isfinite(loss) for loss in self.validation_losses):
            return True
        return self.finished and min(self.validation_losses) > 2 * self.curve[0]["validation"]


def run_training_loop(config: dict[str, Any]) -> None:
    spec: TrainingSpec = config["spec"]
    schedule = spec.schedule
    rank = ray.train.get_context().get_world_rank()
    world_size = ray.train.get_context().get_world_size()
    torch.set_num_threads(spec.thread_count)
    network = _create_network(spec)
    training_step = TrainingStep(
        network, spec.window_spec, schedule, ray.train.torch.get_device(), is_distributed=world_size > 1
    )
    validation_windows = load_array(spec.validation_file)[rank::world_size]
    progress, best_weights = _restore_checkpoint(training_step)
    if not progress.curve:
        initial_loss = _compute_validation_loss(training_step, validation_windows, schedule.batch_size)
        progress.curve.append({"step": 0, "training": None, "validation": initial_loss})

    batches = _iterate_batches(progress)
    while not progress.finished:
        start_time = time.monotonic()
        end_step = min(progress.step + schedule.validate_every, schedule.steps)
        step_count = end_step - progress.step
        # The losses are not collected in a list, because each small live tensor pins megabytes of the heap.
        training_loss = sum(training_step(next(batches)) for _ in range(step_count)) / step_count
        validation_loss = _compute_validation_loss(training_step, validation_windows, schedule.batch_size)
        if validation_loss < min(progress.validation_losses, default=math.inf):
            progress.best_step = end_step
            best_weights = training_step.copy_weights()
        progress.curve.append({"step": end_step, "training": float(training_loss), "validation": validation_loss})
        progress.seconds += time.monotonic() - start_time
        should_stop_early = end_step - progress.best_step >= schedule.patience * schedule.validate_every
        progress.finished = end_step == schedule.steps or should_stop_early or progress.has_diverged
        _save_checkpoint(spec, rank, {**training_step.state_dict(), "best": best_weights}, progress)

    if rank == 0 and not progress.has_diverged:
        training_step.load_weights(best_weights)
        _export_model(network, spec.output_directory / MODEL_DIRECTORY)


def _create_network(spec: TrainingSpec) -> TrainableNetwork:
    if isinstance(spec.base, Checkpoint):
        return load_network(spec.base)
    torch.manual_seed(spec.schedule.seed)
    return LatPfn(spec.base) if detect_family("new", spec.base) == "lat-pfn" else T5.from_scratch(spec.base)


def _restore_checkpoint(training_step: TrainingStep) -> tuple[TrainingProgress, dict[str, torch.Tensor]]:
    """Loads the latest checkpoint, if any, into `training_step`. Returns the progress and the best weights."""
    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        return TrainingProgress(), {}
    with checkpoint.as_directory() as directory:
        state = torch.load(Path(directory) / STATE_FILE, map_location="cpu", weights_only=True)
    training_step.load_state_dict(state)
    progress = TrainingProgress(**state["progress"])
    progress.resumed_at.append(progress.step)
    return progress, state["best"]


def _iterate_batches(progress: TrainingProgress) -> Iterator[Floats]:
    """Yields this worker's batches. The dataset restarts with the worker, so completed steps are skipped."""
    completed_step_count = progress.step
    rows = ray.train.get_dataset_shard("train").iter_batches(batch_size=1, prefetch_batches=8)
    request_time = None
    for index, row in enumerate(rows):
        if index < completed_step_count:
            continue
        if request_time is not None:
            progress.waited += time.monotonic() - request_time
        yield row["windows"][0]
        request_time = time.monotonic()


@torch.no_grad()
def _compute_validation_loss(training_step: TrainingStep, windows: Floats, batch_size: int) -> float:
    """Returns the mean loss over the windows of all workers, so that they all stop at the same step."""
    totals = torch.zeros(2, device=training_step.loss_module.network.device)  # the loss sum and the window count
    for start in range(0, len(windows), batch_size):
        batch = windows[start : start + batch_size]
        totals += torch.stack([training_step.loss_module(batch) * len(batch), totals.new_tensor(len(batch))])
    if distributed.is_initialized():
        distributed.all_reduce(totals)
    return float(totals[0] / totals[1])


def _save_checkpoint(spec: TrainingSpec, rank: int, state: dict[str, Any], progress: TrainingProgress) -> None:
    """Reports to Ray Train, which every worker must do. Rank 0 also writes the checkpoint and the progress file."""
    if rank != 0:
        ray.train.report(progress.curve[-1], None)
        return
    with tempfile.TemporaryDirectory() as directory:
        torch.save({**state, "progress": asdict(progress)}, Path(directory) / STATE_FILE)
        ray.train.report(progress.curve[-1], ray.train.Checkpoint.from_directory(directory))
    (spec.output_directory / PROGRESS_FILE).write(json.dumps(asdict(progress)).encode())


def _export_model(network: TrainableNetwork, destination: Location) -> None:
    merge_lora(network)
    with tempfile.TemporaryDirectory() as directory:
        network.cpu().save(Path(directory))
        for file in Path(directory).iterdir():
            (destination / file.name).write(file.read_bytes())
