"""Code shared by Chronos-Bolt and Chronos-2: scaling, patching, the quantile loss and long-horizon rollout."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from chronos_dist.distribution.quantiles import QuantileFunction, RawForecast
from chronos_dist.models.nn.network import Network
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Floats

CONSTANT_SERIES_SCALE = 1e-5  # replaces a standard deviation of 0, as in the checkpoints' training
ROLLOUT_PATH_COUNT = 9  # quantile paths that extend a forecast beyond the native horizon


@dataclass(frozen=True)
class StandardScaler:
    """Standardizes each variate, in float64: float32 would lose small variations around a large mean."""

    mean: Tensor  # [series, variate, 1]
    std: Tensor  # [series, variate, 1]
    uses_arcsinh: bool

    @classmethod
    def fit(cls, past: Tensor, uses_arcsinh: bool) -> "StandardScaler":
        observed_count = (~past.isnan()).sum(-1, keepdim=True).clamp(min=1)
        mean = past.nansum(-1, keepdim=True) / observed_count
        std = ((past - mean).square_().nansum(-1, keepdim=True) / observed_count).sqrt()
        is_rounding_error = std <= 1e-14 * mean.abs()
        return cls(mean, std.masked_fill(is_rounding_error, 0.0), uses_arcsinh)

    def select_targets(self, target_count: int) -> "StandardScaler":
        return StandardScaler(self.mean[:, :target_count], self.std[:, :target_count], self.uses_arcsinh)

    def transform(self, values: Tensor) -> Tensor:
        scaled = ((values - self.mean) / self.std.masked_fill(self.std == 0, CONSTANT_SERIES_SCALE)).float()
        return scaled.arcsinh() if self.uses_arcsinh else scaled

    def inverse_transform(self, scaled: Tensor) -> Tensor:
        """Converts scaled quantiles [series, target, step, level] to the original units."""
        target_count = scaled.shape[1]
        standardized = (scaled.sinh() if self.uses_arcsinh else scaled).double()
        return standardized * self.std[:, :target_count, :, None] + self.mean[:, :target_count, :, None]


def split_into_patches(scaled: Tensor, patch_size: int) -> tuple[Tensor, Tensor]:
    """Returns the patches [..., patch, 2 * patch_size], and the mask of those with an observed value.

    A patch holds its values, with NaN replaced by 0, followed by the indicators of the observed values.
    """
    left_padding = -scaled.shape[-1] % patch_size
    patches = functional.pad(scaled, (left_padding, 0), value=torch.nan).unflatten(-1, (-1, patch_size))
    is_observed = ~patches.isnan()
    return torch.cat([patches.nan_to_num(0.0), is_observed.float()], dim=-1), is_observed.any(-1)


class PatchedNetwork(Network):
    """A network that maps scaled patches to quantiles."""

    native_horizon: int
    is_multivariate = False

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        chronos_config = config["chronos_config"]
        self.levels: tuple[float, ...] = tuple(chronos_config["quantiles"])
        self.patch_size: int = chronos_config["input_patch_size"]
        self.register_token_count = int(chronos_config.get("use_reg_token", False))
        self.uses_arcsinh: bool = chronos_config.get("use_arcsinh", False)

    def forward(self, past: Tensor, future: Tensor, target_count: int) -> Tensor:
        """Maps scaled [series, variate, period] and [series, variate, step] to [series, target, step, level]."""
        raise NotImplementedError

    def compute_loss(self, batch: Batch, actual: Floats) -> Tensor:
        """Returns twice the pinball loss on scaled values, averaged over levels and the observed values of `actual`."""
        predicted, scaler = self._predict_scaled(batch, actual.shape[-1])
        scaled_actual = scaler.select_targets(batch.target_count).transform(self.to_tensor(actual))
        is_observed = ~scaled_actual.isnan()
        error = scaled_actual.nan_to_num(0.0)[..., None] - predicted
        levels = predicted.new_tensor(self.levels)
        pinball_loss = 2 * torch.maximum(levels * error, (levels - 1) * error).mean(-1)
        return (pinball_loss * is_observed).sum() / is_observed.sum().clamp(min=1)

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        segments = [self._predict_quantiles(batch, min(horizon, self.native_horizon))]
        for start_step in range(self.native_horizon, horizon, self.native_horizon):
            prefix = RawForecast(self.levels, np.concatenate(segments, axis=2))
            segments.append(self._predict_next_segment(batch, prefix, min(horizon - start_step, self.native_horizon)))
        return RawForecast(self.levels, np.concatenate(segments, axis=2))

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        tokens_per_series = variate_count * (math.ceil(context_length / self.patch_size) + 1)
        return max(1, self.get_token_budget() // tokens_per_series)

    def _predict_scaled(self, batch: Batch, step_count: int) -> tuple[Tensor, StandardScaler]:
        past = self.to_tensor(batch.past[..., -self.context_length :])
        scaler = StandardScaler.fit(past, self.uses_arcsinh)
        if batch.future is None:
            future = past.new_full((*past.shape[:2], step_count), torch.nan)
        else:
            future = self.to_tensor(batch.future[..., :step_count])
        return self(scaler.transform(past), scaler.transform(future), batch.target_count), scaler

    def _predict_quantiles(self, batch: Batch, step_count: int) -> Floats:
        scaled, scaler = self._predict_scaled(batch, step_count)
        return scaler.inverse_transform(scaled).cpu().numpy()

    def _predict_next_segment(self, batch: Batch, prefix: RawForecast, step_count: int) -> Floats:
        """Forecasts from equally likely paths through `prefix` and pools the results, to propagate its uncertainty."""
        path_levels = ((np.arange(ROLLOUT_PATH_COUNT) + 0.5) / ROLLOUT_PATH_COUNT).tolist()
        paths = QuantileFunction(prefix).compute_quantiles(path_levels)
        samples = []
        for path in np.moveaxis(paths, -1, 0):
            quantiles = self._predict_quantiles(_append_path(batch, path), step_count)
            samples.append(QuantileFunction(RawForecast(self.levels, quantiles)).compute_quantiles(path_levels))
        pooled = np.quantile(np.concatenate(samples, axis=-1), self.levels, axis=-1, method="hazen")
        return np.moveaxis(pooled, 0, -1)


def _append_path(batch: Batch, path: Floats) -> Batch:
    """Returns `batch` with its origin advanced over `path` [series, target, step], which becomes history."""
    if batch.future is None:
        return Batch(np.concatenate([batch.past, path], axis=-1), batch.ids, batch.target_count)
    step_count = path.shape[2]
    extension = batch.future[..., :step_count].copy()
    extension[:, : batch.target_count] = path
    past = np.concatenate([batch.past, extension], axis=-1)
    return Batch(past, batch.ids, batch.target_count, batch.future[..., step_count:])
