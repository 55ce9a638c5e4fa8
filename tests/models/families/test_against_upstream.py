"""Compares each family with chronos-forecasting ("upstream") in float32, on ragged batches with missing values."""

import numpy as np
import pytest
import torch
from chronos import BaseChronosPipeline

from benchmarks.shapes import random_checkpoint
from chronos_dist.models.batching import BatchRunner
from chronos_dist.models.checkpoint import find_checkpoint
from chronos_dist.models.families.t5 import IncrementalDecoder
from chronos_dist.models.loading import load_model, load_network
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch
from chronos_dist.series.hashing import draw_uniform
from tests.models.support import get_small_checkpoint, require_hub_model
from tests.support import BOLT, CHRONOS_2, make_ragged_series, require_shared_path


def load_model_and_upstream(name):
    checkpoint = find_checkpoint(str(name))
    upstream = BaseChronosPipeline.from_pretrained(str(checkpoint.fetch_directory()), dtype=torch.float32)
    return load_model(checkpoint, torch.device("cpu"), "float32"), upstream


@pytest.mark.parametrize("model_name", [BOLT, CHRONOS_2])
def test_raw_quantiles_match_upstream(model_name):
    model, upstream = load_model_and_upstream(model_name)
    series = make_ragged_series()
    expected_quantiles = upstream.predict([torch.tensor(values).float() for values in series], 28)
    actual_quantiles = BatchRunner(model, Sampling())(Batch.from_arrays(series, 512, None), 28).values
    for values, actual, expected in zip(series, actual_quantiles, expected_quantiles, strict=True):
        assert np.abs(actual[0] - expected.reshape(-1, 28).T.numpy()).max() < 1e-4 * np.nanstd(values)


def test_chronos2_with_two_targets_and_covariates_matches_upstream():
    model, upstream = load_model_and_upstream(CHRONOS_2)
    past = np.stack([make_ragged_series([100] * 4, seed) for seed in range(3)])
    future = np.full((3, 4, 20), np.nan)
    future[:, 3] = past[:, 3, :20]
    inputs = [
        {
            "target": series_past[:2],
            "past_covariates": {"a": series_past[2], "b": series_past[3]},
            "future_covariates": {"b": series_future[3]},
        }
        for series_past, series_future in zip(past, future, strict=True)
    ]
    expected = torch.stack(upstream.predict(inputs, 20)).mT.numpy()
    actual = BatchRunner(model, Sampling())(Batch(past, np.zeros(3, np.uint64), 2, future), 20).values
    assert (np.abs(actual - expected).max(axis=(2, 3)) < 1e-4 * np.nanstd(past[:, :2], axis=2)).all()


@pytest.mark.parametrize(
    "size",
    [
        "t5-nano",
        "t5-tiny",
        pytest.param("t5-small", marks=pytest.mark.long),
        pytest.param("released", marks=pytest.mark.long),
    ],
)
@torch.inference_mode()
def test_t5_tokens_and_cached_logits_match_upstream_at_every_step(size, tmp_path):
    if size == "released":
        model_name = require_hub_model("amazon/chronos-t5-tiny")
    elif size == "t5-nano":
        model_name = require_shared_path("models/t5-nano")
    else:
        model_name = random_checkpoint(size, tmp_path)
    model, upstream = load_model_and_upstream(model_name)
    past = torch.from_numpy(Batch.from_arrays(make_ragged_series((512, 60, 9)), model.context_length, None).past[:, 0])
    expected_ids, mask, _ = upstream.tokenizer.context_input_transform(past.float())
    context_ids = model.tokenizer.encode(past, model.tokenizer.fit(past))
    assert torch.equal(context_ids, expected_ids)

    path_count = 2
    step_count = 12
    generator = torch.manual_seed(0)
    decoder_ids = torch.randint(3, model.tokenizer.vocabulary_size, (3, path_count, step_count), generator=generator)
    decoder_ids[..., 0] = model.start_token_id
    decoder = IncrementalDecoder(model, context_ids, path_count, step_count)
    actual = torch.stack([decoder.decode_step(decoder_ids[..., step]) for step in range(step_count)], dim=2)
    for path_index in range(path_count):
        expected = upstream.model.model(
            input_ids=expected_ids, attention_mask=mask, decoder_input_ids=decoder_ids[:, path_index]
        ).logits
        torch.testing.assert_close(actual[:, path_index], expected, atol=1e-4 * expected.std().item(), rtol=1e-4)


@pytest.mark.parametrize(("temperature", "top_k", "top_p"), [(1.0, 50, 1.0), (0.5, 8, 1.0), (1.5, 50, 0.6)])
@torch.inference_mode()
def test_t5_token_frequencies_match_upstream(temperature, top_k, top_p):
    model, upstream = load_model_and_upstream(require_shared_path("models/t5-nano"))
    past = torch.from_numpy(make_ragged_series([24])[0])[None]
    context_ids, mask, _ = upstream.tokenizer.context_input_transform(past.float())
    sample_count = 1000
    step_count = 3
    vocabulary_size = model.tokenizer.vocabulary_size
    torch.manual_seed(0)
    upstream_ids = upstream.model(context_ids, mask, step_count, 4 * sample_count, temperature, top_k, top_p)[0]
    uniforms = torch.from_numpy(draw_uniform(0, np.zeros(1, np.uint64), sample_count, step_count))
    sampling = Sampling(sample_count, 0, temperature, top_k, top_p)
    for step, (token_ids, probabilities) in enumerate(model.generate_distributions(context_ids, uniforms, sampling)):
        actual = torch.bincount(token_ids.flatten(), probabilities.flatten(), vocabulary_size) / sample_count
        expected = torch.bincount(upstream_ids[:, step], minlength=vocabulary_size) / len(upstream_ids)
        assert (actual - expected).abs().max() < 0.025
        assert (actual.cumsum(0) - expected.cumsum(0)).abs().max() < 0.04
        if step == 0:
            assert not expected[actual == 0].any()


@pytest.mark.parametrize("family", ["bolt", "chronos-2", "t5"])
def test_saved_model_loads_upstream_and_its_loss_has_gradients(family, small_t5, tmp_path):
    network = load_network(get_small_checkpoint(family, small_t5, tmp_path))
    network.save(tmp_path / "saved")
    upstream_weights = BaseChronosPipeline.from_pretrained(str(tmp_path / "saved")).inner_model.state_dict()
    assert all(torch.equal(upstream_weights[key], weight) for key, weight in network.state_dict().items())
    reloaded_weights = load_network(find_checkpoint(str(tmp_path / "saved"))).state_dict()
    assert all(torch.equal(reloaded_weights[key], weight) for key, weight in network.state_dict().items())

    batch = Batch.from_arrays(make_ragged_series((90, 40)), 512, None)
    network.compute_loss(Batch(batch.past[..., :-8], batch.ids), batch.past[..., -8:]).backward()
    gradients = [weight.grad for weight in network.parameters() if weight.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert sum(bool(gradient.any()) for gradient in gradients) > 0.75 * len(list(network.parameters()))
