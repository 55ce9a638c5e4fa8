"""Times a training step against upstream's model, and KernelSynth against scikit-learn."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.models import BOLT, CHRONOS_2
from benchmarks.shapes import random_checkpoint
from benchmarks.timing import measure_medians, measure_seconds, print_header, print_row
from chronos_dist.models.checkpoint import Checkpoint, find_checkpoint
from chronos_dist.models.loading import load_network
from chronos_dist.models.precision import choose_float_precision
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.kernel_synth import (
    KERNEL_BANK,
    SERIES_LENGTH,
    KernelComposition,
    sample_composition,
    sample_series,
)
from chronos_dist.training.settings import Schedule
from chronos_dist.training.stepper import TrainingStep

CPU = torch.device("cpu")


def benchmark_training(directory: Path, round_count: int) -> None:
    print_header("work", "ours, s", "peer, s", "ratio")
    for model_name, batch_size in ((BOLT, 32), (CHRONOS_2, 8), ("t5-tiny", 8)):
        checkpoint = find_checkpoint(model_name if "/" in model_name else str(random_checkpoint(model_name, directory)))
        windows = np.random.default_rng(0).gamma(9, 3, (batch_size, 1, 512 + 64))
        network = load_network(checkpoint)
        stepper = TrainingStep(network, WindowSpec(512, 64), Schedule(learning_rate=1e-6), CPU, is_distributed=False)
        run_our_step = partial(stepper, windows)
        run_peer_step = _make_upstream_step(checkpoint, windows)
        run_our_step()  # warm-up
        run_peer_step()
        _compare_times(f"a step of {model_name}, batch {batch_size}", run_our_step, run_peer_step, 2 * round_count + 1)
    draw_ours = partial(_draw_ten_series, sample_series)
    draw_peer = partial(_draw_ten_series, _draw_with_sklearn)
    _compare_times("10 KernelSynth series", draw_ours, draw_peer, round_count)


def _compare_times(
    label: str, run_ours: Callable[[], object], run_peer: Callable[[], object], round_count: int
) -> None:
    timers = {"ours": partial(measure_seconds, run_ours), "peer": partial(measure_seconds, run_peer)}
    times = measure_medians(timers, round_count)
    print_row(label, times["ours"], times["peer"], times["peer"] / times["ours"])


def _draw_ten_series(draw: Callable[[np.random.Generator], Any]) -> list[Any]:
    return [draw(np.random.default_rng(seed)) for seed in range(10)]


def build_sklearn_kernel(terms: KernelComposition) -> Any:
    """Returns the scikit-learn kernel that adds or multiplies the bank's kernels as `terms` specifies."""
    from sklearn.gaussian_process import kernels

    factories = {
        "periodic": lambda value: kernels.ExpSineSquared(periodicity=value),
        "linear": kernels.DotProduct,
        "rbf": kernels.RBF,
        "rational": lambda value: kernels.RationalQuadratic(alpha=value),
        "noise": kernels.WhiteKernel,
        "constant": kernels.ConstantKernel,
    }
    composite = None
    for bank_index, is_added in terms:
        kernel_type, parameter = KERNEL_BANK[bank_index]
        kernel = factories[kernel_type](parameter)
        if composite is None:
            composite = kernel
        elif is_added:
            composite = composite + kernel
        else:
            composite = composite * kernel
    return composite


def _draw_with_sklearn(rng: np.random.Generator) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor

    with warnings.catch_warnings(action="ignore"):
        process = GaussianProcessRegressor(build_sklearn_kernel(sample_composition(rng)))
        return process.sample_y(np.linspace(0, 1, SERIES_LENGTH)[:, None])


def _make_upstream_step(checkpoint: Checkpoint, windows: np.ndarray) -> Callable[[], None]:
    """Returns a training step of upstream's model, with the same optimizer as ours and no dropout."""
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(str(checkpoint.fetch_directory()))
    model = pipeline.inner_model
    past, future = torch.tensor(windows[:, 0]).float().split(512, dim=1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
    if checkpoint.family == "t5":
        tokens, mask, scale = pipeline.tokenizer.context_input_transform(past)
        labels = pipeline.tokenizer.label_input_transform(future, scale)[0]
        inputs = {"input_ids": tokens, "attention_mask": mask, "labels": labels}
    elif checkpoint.family == "bolt":
        inputs = {"context": past, "target": future}
    else:
        inputs = {"context": past, "future_target": future, "num_output_patches": 4}

    def run_step() -> None:
        with torch.autocast("cpu", enabled=choose_float_precision(CPU) == "bfloat16"):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()

    return run_step
