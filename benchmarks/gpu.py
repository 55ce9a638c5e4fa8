"""Checks each family on a GPU against the CPU, then times it against upstream. Needs no Ray or download."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.shapes import SHAPES, random_checkpoint
from benchmarks.timing import measure_medians, measure_seconds, print_header, print_row
from chronos_dist import Forecaster
from chronos_dist.models.checkpoint import find_checkpoint
from chronos_dist.models.loading import load_network
from chronos_dist.series.batch import Batch
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.settings import Schedule
from chronos_dist.training.stepper import TrainingStep

FORECAST_TOLERANCES = {"float32": 1e-3, "auto": 0.1}  # in standard deviations of the series
GRADIENT_TOLERANCE = 1e-2
SERIES_COUNTS = {"t5-tiny": 4096, "t5-small": 2048, "bolt-tiny": 65_536, "chronos-2": 8192}
PEER_BATCH_SIZES = {
    "t5-tiny": (32, 128, 256),
    "t5-small": (32, 64, 128),
    "bolt-tiny": (1024, 4096, 16_384),
    "chronos-2": (256, 512, 1024),
}


def benchmark_gpu(directory: Path, round_count: int, device: str = "cuda", size_divisor: int = 1) -> None:
    """Prints the checks and timings. `size_divisor` reduces the series counts, for a test run on a CPU."""
    print(torch.cuda.get_device_name() if device == "cuda" else device)
    print_header("shape", "float32 error", "auto error", "gradient error", "loss after 10 steps", "series/s")
    for shape in SHAPES:
        checkpoint = random_checkpoint(shape, directory)
        results = [_measure_forecast_error(checkpoint, device, precision) for precision in FORECAST_TOLERANCES]
        results += [_measure_gradient_error(checkpoint, device), _measure_loss_ratio(checkpoint, device)]
        series_count = max(1, SERIES_COUNTS[shape] // size_divisor)
        print_row(shape, *results, _measure_throughput(checkpoint, device, series_count, round_count))
        if not all(np.less(results, [*FORECAST_TOLERANCES.values(), GRADIENT_TOLERANCE, 1])):
            raise SystemExit(f"{shape} on {device} disagrees with the CPU")
    if find_spec("chronos") and size_divisor == 1:
        from benchmarks.models import Case, benchmark_models

        cases = [Case(shape, SERIES_COUNTS[shape], PEER_BATCH_SIZES[shape]) for shape in SHAPES]
        benchmark_models(directory, round_count, cases, device)


def _generate_series() -> list[np.ndarray]:
    return [np.random.default_rng(length).gamma(9, 3, length) for length in (512, 200, 33)]


def _measure_forecast_error(checkpoint: Path, device: str, precision: str) -> float:
    series = _generate_series()
    horizon = 1 if "t5" in checkpoint.name else 28  # one different token would dominate the error of later steps
    expected = Forecaster(checkpoint, precision="float32", device="cpu", top_k=0).predict(series, horizon).mean
    actual = Forecaster(checkpoint, precision=precision, device=device, top_k=0).predict(series, horizon).mean
    return float((np.abs(actual - expected).mean(axis=1) / [values.std() for values in series]).max())


def _measure_gradient_error(checkpoint: Path, device: str) -> float:
    batch = Batch.from_arrays(_generate_series(), 128, None)
    cpu_gradient = _compute_gradient(checkpoint, "cpu", batch)
    device_gradient = _compute_gradient(checkpoint, device, batch)
    return float((cpu_gradient - device_gradient).norm() / cpu_gradient.norm())


def _compute_gradient(checkpoint: Path, device: str, batch: Batch) -> torch.Tensor:
    network = load_network(find_checkpoint(str(checkpoint))).to(device)
    network.compute_loss(Batch(batch.past[..., :-16], batch.ids), batch.past[..., -16:]).backward()
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    return torch.cat([gradient.flatten().cpu() for gradient in gradients])


def _measure_loss_ratio(checkpoint: Path, device: str) -> float:
    """Returns the loss after 10 steps on one batch, relative to the initial loss, in the default precision."""
    network = load_network(find_checkpoint(str(checkpoint)))
    windows = np.random.default_rng(0).gamma(9, 3, (4, 1, 80))
    stepper = TrainingStep(
        network, WindowSpec(64, 16), Schedule(learning_rate=1e-5), torch.device(device), is_distributed=False
    )
    losses = [float(stepper(windows)) for _ in range(11)]
    return losses[-1] / losses[0]


def _measure_throughput(checkpoint: Path, device: str, series_count: int, round_count: int) -> float:
    model = Forecaster(checkpoint, device=device)
    series = list(np.random.default_rng(0).gamma(9, 3, (series_count, 512)))

    def measure_rate() -> float:
        return series_count / measure_seconds(lambda: model.predict(series, 28))

    model.predict(series, 28)  # warm-up
    return measure_medians({"ours": measure_rate}, round_count)["ours"]
