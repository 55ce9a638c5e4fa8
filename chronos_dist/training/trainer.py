"""Streams windows through Ray Data into a `TorchTrainer`, and logs its progress."""

import logging
import math
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray.data
from ray.train import CheckpointConfig, DataConfig, FailureConfig, RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer
from tensorboardX import SummaryWriter

from chronos_dist.engines.protocol import TrainingResources
from chronos_dist.engines.ray_data import silence_ray_data
from chronos_dist.series.batch import Floats
from chronos_dist.storage.location import Location
from chronos_dist.training.loop import TrainingProgress, TrainingSpec, run_training_loop

VALUES_PER_BLOCK = 4_000_000
MAX_RESTARTS = 3
PROGRESS_POLL_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WindowSource:
    """A deterministic source of training windows."""

    sample_block: Callable[[int, int], Floats]  # (block_index, window_count) -> windows
    series_per_window: int


def run_training(
    spec: TrainingSpec, source: WindowSource, resources: TrainingResources, log_directory: Location
) -> TrainingProgress:
    """Trains to completion, resuming from the latest checkpoint in `spec.output_directory` if there is one."""
    uses_gpu = "GPU" in resources.resources_per_worker
    trainer = TorchTrainer(
        run_training_loop,
        train_loop_config={"spec": spec},
        datasets={"train": _build_dataset(spec, source, resources.worker_count)},
        dataset_config=DataConfig(execution_options=ray.data.ExecutionOptions(preserve_order=True)),
        scaling_config=ScalingConfig(
            num_workers=resources.worker_count,
            use_gpu=uses_gpu,
            resources_per_worker=resources.resources_per_worker,
            placement_strategy="PACK" if uses_gpu else "SPREAD",
        ),
        run_config=RunConfig(
            name="checkpoints",
            storage_path=spec.output_directory.path,
            storage_filesystem=spec.output_directory.filesystem,
            failure_config=FailureConfig(max_failures=MAX_RESTARTS),
            checkpoint_config=CheckpointConfig(num_to_keep=1),
        ),
    )
    original_sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        with _monitor_progress(spec, log_directory):
            trainer.fit()
    finally:
        # Ray Train leaves its SIGINT handler installed, which would start a new Ray instance on a later Ctrl-C.
        if signal.getsignal(signal.SIGINT) is not original_sigint_handler:
            signal.signal(signal.SIGINT, original_sigint_handler)
    return TrainingProgress.read(spec.output_directory)


def _build_dataset(spec: TrainingSpec, source: WindowSource, worker_count: int) -> ray.data.Dataset:
    """Returns a dataset in which each row is one worker's batch for one step."""
    worker_batch_size = math.ceil(spec.schedule.batch_size / worker_count)
    values_per_window = source.series_per_window * (spec.window_spec.context_length + spec.window_spec.horizon)
    steps_per_block = max(1, VALUES_PER_BLOCK // (worker_count * worker_batch_size * values_per_window))
    rows_per_block = worker_count * steps_per_block
    block_count = math.ceil(spec.schedule.steps / steps_per_block) + 1  # an equal split may drop a remainder

    def sample_blocks(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for block_index in batch["id"]:
            windows = source.sample_block(int(block_index), rows_per_block * worker_batch_size)
            yield {"windows": windows.reshape(rows_per_block, worker_batch_size, *windows.shape[1:])}

    silence_ray_data(ray.data.DataContext.get_current())
    items = [{"id": block_index} for block_index in range(block_count)]
    block_indices = ray.data.from_items(items, override_num_blocks=min(block_count, 4096))
    return block_indices.map_batches(sample_blocks, batch_size=None, num_cpus=0.5)


@contextmanager
def _monitor_progress(spec: TrainingSpec, log_directory: Location) -> Iterator[None]:
    """Polls the progress file in a thread, logs each new validation, and rewrites the TensorBoard event file."""
    stop_event = threading.Event()

    def poll_progress() -> None:
        logged_count = 0
        is_stopped = False
        while not is_stopped:
            is_stopped = stop_event.wait(PROGRESS_POLL_SECONDS)
            curve = TrainingProgress.read(spec.output_directory).curve
            for point in curve[logged_count:]:
                _log_losses(point, spec.schedule.steps)
            if len(curve) > logged_count:
                (log_directory / "events.out.tfevents.0").write(_serialize_tensorboard_events(curve))
            logged_count = len(curve)

    thread = threading.Thread(target=poll_progress)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _log_losses(point: dict[str, Any], step_count: int) -> None:
    training_text = "" if point["training"] is None else f"training loss {point['training']:.4f}, "
    log.info("step %d of %d: %svalidation loss %.4f", point["step"], step_count, training_text, point["validation"])


def _serialize_tensorboard_events(curve: list[dict[str, Any]]) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        with SummaryWriter(directory) as writer:
            for point in curve:
                for split in ("training", "validation"):
                    loss = point[split]
                    if loss is not None and math.isfinite(loss):
                        writer.add_scalar(f"loss/{split}", loss, point["step"])
        return next(Path(directory).iterdir()).read_bytes()
