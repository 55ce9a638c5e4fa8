import numpy as np
import pytest
import torch

from chronos_dist.config import load_job
from chronos_dist.config.training import Architecture
from chronos_dist.models.baselines.naive import QUANTILE_LEVELS
from chronos_dist.models.families.lat_pfn import PRIOR_PARAMETER_COUNT, LatPfn
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.prior import Prior
from chronos_dist.training.settings import Schedule
from chronos_dist.training.stepper import TrainingStep
from tests.support import ROOT

CONTEXT_LENGTH = 8
HORIZON = 7
EXAMPLE_COUNT = 6
PRIOR = Prior(CONTEXT_LENGTH, HORIZON, EXAMPLE_COUNT + 4, seed=0)


def create_network():
    torch.manual_seed(0)
    architecture = Architecture("lat-pfn-small", 24, 48, 2, 1, context=CONTEXT_LENGTH, examples=EXAMPLE_COUNT)
    return LatPfn(architecture.build_lat_pfn_config(HORIZON))


@pytest.fixture(scope="module")
def trained_network():
    network = create_network()
    schedule = Schedule(steps=1500, learning_rate=5e-3, precision="float32")
    training_step = TrainingStep(
        network, WindowSpec(CONTEXT_LENGTH, HORIZON), schedule, torch.device("cpu"), is_distributed=False
    )
    for step in range(schedule.steps):
        training_step(PRIOR.sample_block(step, 16))
    return network.requires_grad_(False)


@pytest.mark.long
def test_predictions_depend_on_example_futures(trained_network):
    episodes = PRIOR.sample_block(10**6, 256)
    mismatched_episodes = episodes.copy()
    mismatched_episodes[:, :EXAMPLE_COUNT] = np.roll(episodes[:, :EXAMPLE_COUNT], 1, axis=0)
    matched_loss = trained_network.compute_loss_terms(episodes)["bins"]
    mismatched_loss = trained_network.compute_loss_terms(mismatched_episodes)["bins"]
    assert matched_loss < mismatched_loss - 0.05

    # The two episodes differ only in their examples' futures, and bypass the scaler.
    scaled = torch.full((2, EXAMPLE_COUNT + 1, CONTEXT_LENGTH + HORIZON), -1.0)
    scaled[:, :EXAMPLE_COUNT, CONTEXT_LENGTH:] += torch.tensor([-0.6, 0.6])[:, None, None]
    _, logits = trained_network(scaled, torch.zeros(2, EXAMPLE_COUNT + 1, 3), EXAMPLE_COUNT)
    falling_mean_bin, rising_mean_bin = (logits.softmax(-1) @ torch.arange(100.0)).mean((1, 2))
    assert rising_mean_bin > falling_mean_bin + 2


@pytest.mark.long
@pytest.mark.parametrize("horizon", [3, 20])
def test_forecast_supports_any_horizon_without_history(trained_network, horizon):
    examples = np.random.default_rng(0).poisson([[[2]], [[200]]], (2, EXAMPLE_COUNT, 1 + horizon)).astype(float)
    batch = Batch(np.full((2, 1, 1), np.nan), np.zeros(2, dtype=np.uint64), examples=examples)
    forecast = trained_network.forecast(batch, horizon, Sampling())
    assert forecast.values.shape == (2, 1, horizon, len(QUANTILE_LEVELS))
    assert (np.diff(forecast.values) > 0).all()
    np.testing.assert_allclose(forecast.means[:, 0, :, 0].mean(axis=1), [2, 200], rtol=0.4)


def test_held_out_futures_do_not_leak_into_latents():
    network = create_network()
    episodes = PRIOR.sample_block(0, 8)
    modified_episodes = episodes.copy()
    modified_episodes[:, EXAMPLE_COUNT:, CONTEXT_LENGTH:-PRIOR_PARAMETER_COUNT] += 3.5
    latents = []
    network.exit.register_forward_hook(lambda module, inputs, output: latents.append(output))
    network.compute_loss_terms(episodes)
    network.compute_loss_terms(modified_episodes)
    assert torch.equal(*latents)


def test_bin_loss_trains_only_the_decoder():
    network = create_network()
    network.compute_loss_terms(PRIOR.sample_block(0, 8))["bins"].backward()
    trained_modules = {name.split(".")[0] for name, weight in network.named_parameters() if weight.grad is not None}
    assert trained_modules == {"decoder"}


@pytest.mark.long
def test_target_weights_lag_the_embedder(trained_network):
    initial_weight = create_network().embedder.entry.weight
    target_weight = trained_network.target.entry.weight
    final_weight = trained_network.embedder.entry.weight
    assert 0 < (target_weight - final_weight).norm() < (initial_weight - final_weight).norm() / 2


def test_prior_contains_intermittent_counts_continuous_values_and_launches():
    values = Prior(28, 28, 16, seed=0).sample_block(0, 500)[..., :-PRIOR_PARAMETER_COUNT]
    assert 0.6 < (np.nan_to_num(values) % 1 == 0).all(axis=(1, 2)).mean() < 0.9
    assert 0.1 < ((values[..., 28:] == 0).mean(axis=(1, 2)) > 0.5).mean() < 0.5
    assert 0.1 < np.isnan(values[..., :28]).all(axis=(1, 2)).mean() < 0.4
    assert np.nanmin(values) == 0
    assert not np.isinf(values).any()


def test_paper_architecture_computes_gradients():
    job = load_job(ROOT / "conf/lat_pfn/paper.yaml", {})
    network = LatPfn(job.train.scratch.build_lat_pfn_config(job.horizon))
    network.compute_loss(Prior(180, 60, 16, seed=0).sample_block(0, 1)).backward()
    assert (network.context_length, network.example_count, len(network.embedder.layers)) == (180, 12, 8)
    assert network.embedder.entry.weight.grad.abs().sum() > 0
