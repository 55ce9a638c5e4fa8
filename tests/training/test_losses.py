"""Compares losses and gradients with chronos-forecasting, whose quantile losses differ by a constant factor."""

import numpy as np
import pytest
import torch
from chronos import BaseChronosPipeline

from chronos_dist import Forecaster
from chronos_dist.models.loading import load_network
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.lora import merge_lora
from chronos_dist.training.settings import Schedule
from chronos_dist.training.stepper import LossModule, TrainingStep
from tests.models.support import get_small_checkpoint
from tests.support import make_ragged_series


@pytest.fixture(params=["t5", "bolt", "chronos-2"])
def checkpoint(request, small_t5, tmp_path):
    return get_small_checkpoint(request.param, small_t5, tmp_path)


def create_windows(checkpoint):
    """Returns a window spec and three windows, with one known covariate if the model supports it."""
    known_indices = (1,) if checkpoint.supports_covariates else ()
    variate_count = 1 + len(known_indices)
    windows = np.stack([make_ragged_series([160] * variate_count, seed) for seed in range(3)])
    windows[0, :, :30] = np.nan
    return WindowSpec(96, 64, known_indices=known_indices), windows


def compute_upstream_loss(checkpoint, pipeline, windows):
    """Returns the loss of chronos-forecasting, converted to the normalization of `LossModule`."""
    values = torch.tensor(windows).float().flatten(0, 1)
    past = values[:, :96]
    future = values[:, 96:]
    if checkpoint.family == "t5":
        context_ids, context_mask, scale = pipeline.tokenizer.context_input_transform(past)
        labels, label_mask = pipeline.tokenizer.label_input_transform(future, scale)
        labels = labels.masked_fill(~label_mask, -100)
        return pipeline.inner_model(input_ids=context_ids, attention_mask=context_mask, labels=labels).loss
    if checkpoint.family == "bolt":
        return pipeline.model(context=past, target=future).loss / future.isfinite().sum() * 3
    is_target = (torch.arange(6) % 2 == 0)[:, None]
    loss = pipeline.model(
        context=past,
        group_ids=torch.arange(6) // 2,
        future_covariates=future.masked_fill(is_target, torch.nan),
        future_target=future.masked_fill(~is_target, torch.nan),
        num_output_patches=4,
    ).loss
    return loss * future.numel() / 21 / future[::2].isfinite().sum()


def get_gradient(weight):
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def test_loss_and_gradients_match_upstream(checkpoint):
    network = load_network(checkpoint)
    pipeline = BaseChronosPipeline.from_pretrained(str(checkpoint.fetch_directory()))
    window_spec, windows = create_windows(checkpoint)
    actual_loss = LossModule(network, window_spec, uses_autocast=False)(windows)
    expected_loss = compute_upstream_loss(checkpoint, pipeline, windows)
    assert actual_loss.item() == pytest.approx(expected_loss.item(), rel=1e-4)

    (actual_loss + expected_loss).backward()
    expected_gradients = {name: get_gradient(weight) for name, weight in pipeline.inner_model.named_parameters()}
    max_gradient = max(gradient.abs().max().item() for gradient in expected_gradients.values())
    for name, weight in network.named_parameters():
        torch.testing.assert_close(get_gradient(weight), expected_gradients[name], atol=1e-4 * max_gradient, rtol=1e-3)


@pytest.mark.parametrize("lora", [False, True])
def test_training_reduces_the_loss_and_upstream_reproduces_it_from_the_checkpoint(checkpoint, lora, tmp_path):
    network = load_network(checkpoint)
    window_spec, windows = create_windows(checkpoint)
    schedule = Schedule(steps=8, learning_rate=3e-4, lora=lora, precision="float32")
    training_step = TrainingStep(network, window_spec, schedule, torch.device("cpu"), is_distributed=False)
    losses = [training_step(windows).item() for _ in range(schedule.steps)]
    final_loss = training_step.loss_module(windows).item()
    merge_lora(network)
    network.save(tmp_path / "trained")
    pipeline = BaseChronosPipeline.from_pretrained(str(tmp_path / "trained"))
    assert final_loss < losses[0]
    assert compute_upstream_loss(checkpoint, pipeline, windows).item() == pytest.approx(final_loss, rel=1e-4)
    assert not Forecaster(tmp_path / "trained").predict(make_ragged_series([40]), 3).skipped.any()
