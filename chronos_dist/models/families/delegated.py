"""Adapters for Chronos-3 and decoder-only checkpoints, which the optional `chronos-forecasting` package runs."""

from typing import Any

import numpy as np
import torch

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.errors import InputError
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.families.t5 import QUANTILE_LEVELS
from chronos_dist.models.families.tokenizer import Tokenizer
from chronos_dist.models.protocol import Model, Sampling
from chronos_dist.series.batch import Batch, Floats
from chronos_dist.series.hashing import mix_bits

MIN_RELATIVE_SPAN = 1e-3  # a series with a smaller range relative to its level loses precision in float32


class Chronos3:
    def __init__(self, pipeline: Any) -> None:
        self._pipeline = pipeline

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return max(1, 128 // variate_count)

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        minimum = np.nan_to_num(np.fmin.reduce(batch.past, axis=-1, keepdims=True))
        span = np.fmax.reduce(batch.past, axis=-1, keepdims=True) - minimum
        offset = np.where((span > 0) & (span < MIN_RELATIVE_SPAN * np.abs(minimum)), minimum - span, 0.0)
        past = batch.past - offset
        future = np.full((*past.shape[:2], horizon), np.nan) if batch.future is None else batch.future - offset
        covariate_indices = range(batch.target_count, batch.variate_count)
        inputs = [
            {
                "target": series_past[: batch.target_count],
                "past_covariates": {f"{index:04}": series_past[index] for index in covariate_indices},
                "future_covariates": {f"{index:04}": series_future[index] for index in covariate_indices},
            }
            for series_past, series_future in zip(past, future, strict=True)
        ]
        # A forecast must not depend on the rest of its batch, and postprocessing does the flooring and rounding.
        predictions = self._pipeline.predict(
            inputs, horizon, cross_learning=False, clip_nonnegative=False, snap_integers=False
        )
        quantiles = torch.stack(predictions).mT.double().cpu().numpy() + offset[:, : batch.target_count, :, None]
        return RawForecast(tuple(self._pipeline.quantiles), quantiles)


class DecoderOnly:
    """Forecasts one series at a time, because the package samples from torch's global RNG, seeded here per series."""

    def __init__(self, pipeline: Any, checkpoint: Checkpoint) -> None:
        self._pipeline = pipeline
        self._tokenizer = Tokenizer(checkpoint.config["chronos_config"])

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return 1

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        past = torch.from_numpy(batch.past[:, 0])
        transform = self._tokenizer.fit(past)
        with torch.random.fork_rng():
            torch.manual_seed(int(mix_bits(batch.ids ^ np.uint64(sampling.seed % 2**64))[0]))
            sampled_ids = self._sample_tokens(self._tokenizer.encode(past, transform), horizon, sampling)
        paths: Floats = self._tokenizer.decode_vocabulary(transform)[0, sampled_ids].numpy()
        quantiles = np.quantile(paths, QUANTILE_LEVELS, axis=0, method="hazen").T
        means = np.stack([paths.mean(axis=0), paths.clip(min=0).mean(axis=0)], axis=-1)
        return RawForecast(QUANTILE_LEVELS, quantiles[None, None], means[None, None])

    def _sample_tokens(self, context_ids: torch.Tensor, horizon: int, sampling: Sampling) -> torch.Tensor:
        """Returns token ids as [path, step]. Beyond the native horizon, each path continues from its sampled tokens."""
        model = self._pipeline.model
        path_ids = context_ids.expand(sampling.samples, -1).to(model.device)
        for start_step in range(0, horizon, model.config.prediction_length):
            input_ids = path_ids[:, -model.config.context_length :]
            step_count = min(model.config.prediction_length, horizon - start_step)
            mask = input_ids != self._tokenizer.pad_token_id
            sampled_ids = model(input_ids, mask, step_count, 1, sampling.temperature, sampling.top_k, sampling.top_p)
            path_ids = torch.cat([path_ids, sampled_ids[:, 0]], dim=1)
        return path_ids[:, -horizon:].cpu()


def load_delegated_model(checkpoint: Checkpoint, device: torch.device, precision: str) -> Model:
    from chronos import BaseChronosPipeline

    pipeline = BaseChronosPipeline.from_pretrained(
        str(checkpoint.fetch_directory()), device_map=device, dtype=getattr(torch, precision), use_safetensors=True
    )
    # transformers initializes a missing weight randomly, with only a warning.
    mismatched_names = _find_mismatched_weights(pipeline.inner_model, checkpoint)
    if mismatched_names:
        raise InputError(
            f"the weights of model '{checkpoint.name}' don't match its config: {len(mismatched_names)} missing or "
            f"unexpected, such as {min(mismatched_names)}. Download or save the checkpoint again."
        )
    return Chronos3(pipeline) if checkpoint.family == "chronos-3" else DecoderOnly(pipeline, checkpoint)


def _find_mismatched_weights(module: torch.nn.Module, checkpoint: Checkpoint) -> set[str]:
    stored_names = checkpoint.read_weight_names()
    missing_names = {name for name, _ in module.named_parameters()} - stored_names
    unexpected_names = stored_names - module.state_dict().keys()
    return missing_names | unexpected_names
