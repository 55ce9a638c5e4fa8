"""LaT-PFN (arXiv 2405.10093): forecasts in a latent space, conditioned on related series with known futures.

An episode is a group of related series. The first ones are the examples, whose futures the network sees. The others
are held out, and the network forecasts them.
"""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.baselines.naive import QUANTILE_LEVELS
from chronos_dist.models.nn.attention import CrossAttention, SelfAttention
from chronos_dist.models.nn.frozen_linear import LinearFactory
from chronos_dist.models.nn.layers import FeedForward, LayerConfig
from chronos_dist.models.nn.network import Network
from chronos_dist.models.nn.stack import Stack
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Floats

BIN_COUNT = 100
SCALED_LIMIT = 3.5  # the bins cover [-SCALED_LIMIT, SCALED_LIMIT]
# With this gain and offset the bins cover -1 to 29 times a series' level, because demand is not negative.
ARCSINH_GAIN = 1.4
ARCSINH_OFFSET = 2.2
HARMONIC_COUNT = 8
TIME_FEATURE_COUNT = 1 + 2 * HARMONIC_COUNT
SCALE_FEATURE_COUNT = 3
PRIOR_PARAMETER_COUNT = 4  # the generating parameters that follow each series' values in a training episode
LATENT_LOSS_WEIGHT = 3.77e-3
PRIOR_PARAMETER_LOSS_WEIGHT = 1e-7
TARGET_EMA_DECAY = 0.995
IGNORE_INDEX = -100  # the default label that cross_entropy skips


@dataclass(frozen=True)
class EpisodeScaler:
    """Scales each series by its level: its mean, with the examples' mean added as one pseudo-observation.

    The level is therefore defined for a series without history.
    """

    level: Tensor  # [episode, series, 1]
    example_level: Tensor  # [episode, 1, 1]
    is_count: Tensor  # [episode, 1, 1]: whether all visible values are integers

    @classmethod
    def fit(cls, values: Tensor, example_count: int, context_length: int) -> "EpisodeScaler":
        example_values = values[:, :example_count].flatten(1)
        visible_values = torch.cat([example_values, values[:, example_count:, :context_length].flatten(1)], dim=1)
        is_count = (visible_values.nan_to_num() % 1 == 0).all(1)[:, None, None]
        example_mean = example_values.nanmean(1).nan_to_num()[:, None, None]
        past = values[..., :context_length]
        level = (past.nansum(-1, keepdim=True) + example_mean) / ((~past.isnan()).sum(-1, keepdim=True) + 1)
        count_offset = is_count / 2
        return cls((level + count_offset).clamp(min=1e-300), (example_mean + count_offset).clamp(min=1e-300), is_count)

    def transform(self, values: Tensor) -> Tensor:
        scaled = ARCSINH_GAIN * (values / self.level).float().arcsinh() - ARCSINH_OFFSET
        return scaled.clamp(-SCALED_LIMIT, SCALED_LIMIT)

    def decode_bin_positions(self, bin_positions: Tensor) -> Tensor:
        """Converts positions in [0, BIN_COUNT] to values in the units of each episode's last series."""
        scaled = bin_positions * (2 * SCALED_LIMIT / BIN_COUNT) - SCALED_LIMIT
        return ((scaled + ARCSINH_OFFSET) / ARCSINH_GAIN).sinh() * self.level[:, -1:, :, None]

    def compute_scale_features(self) -> Tensor:
        """Returns the information that scaling removes, as [episode, series, SCALE_FEATURE_COUNT]."""
        is_count = self.is_count.expand_as(self.level)
        log_relative_level = (self.level / self.example_level).log().clamp(-5, 5)
        log_count_level = is_count * self.level.log().clamp(max=6) / 2
        return torch.cat([log_relative_level, log_count_level, is_count], dim=-1).float()


class Embedder(nn.Module):
    """Dilated causal convolutions: the latent of a period does not depend on later periods."""

    def __init__(self, d_model: int, period_count: int) -> None:
        super().__init__()
        # The attribute names are state_dict keys.
        self.entry = nn.Linear(2 + SCALE_FEATURE_COUNT, d_model)  # input projection
        self.clock = nn.Linear(TIME_FEATURE_COUNT, d_model)  # time feature projection
        self.layers = nn.ModuleList(nn.Linear(2 * d_model, d_model) for _ in range(math.ceil(math.log2(period_count))))

    def forward(self, scaled: Tensor, scale_features: Tensor, time_features: Tensor) -> Tensor:
        """Maps `scaled` [..., period] to latents [..., period, d_model]."""
        is_observed = ~scaled.isnan()[..., None]
        inputs = [
            (scaled[..., None] + 1).nan_to_num(),
            is_observed.float(),
            scale_features[..., None, :].expand(*scaled.shape, -1),
        ]
        x = self.entry(torch.cat(inputs, dim=-1)) + self.clock(time_features)
        for layer_index, layer in enumerate(self.layers):
            dilation = 2**layer_index
            lagged = functional.pad(x, (0, 0, dilation, 0))[..., : x.shape[-2], :]
            x = x + layer(torch.cat([x, lagged], dim=-1)).relu()
        return functional.layer_norm(x, x.shape[-1:])


class LatPfn(Network):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        layer_config = LayerConfig.from_model_config(config)
        d_model = layer_config.d_model
        layer_count = config["num_layers"]
        self.native_horizon: int = config["chronos_config"]["prediction_length"]
        self.example_count: int = config["chronos_config"]["examples"]
        self._inference_dtype = torch.float32

        # The attribute names below are state_dict keys.
        self.embedder = Embedder(d_model, self.context_length + self.native_horizon)
        self.target = copy.deepcopy(self.embedder)  # the embedder's moving average, which computes the target latents
        self.pool_example = nn.Linear(2 * d_model, d_model)
        self.pool_history = nn.Linear(2 * d_model, d_model)
        self.prompt = nn.Linear(TIME_FEATURE_COUNT, d_model)
        encoder_blocks: list[list[nn.Module]] = [
            [SelfAttention(layer_config, "SelfAttention"), FeedForward(layer_config, "mlp")] for _ in range(layer_count)
        ]
        self.encoder = Stack(layer_config, encoder_blocks)
        # The predictor has no self-attention, so the held-out series are forecast independently.
        predictor_blocks: list[list[nn.Module]] = [
            [CrossAttention(layer_config), FeedForward(layer_config, "mlp")] for _ in range(layer_count)
        ]
        self.predictor = Stack(layer_config, predictor_blocks)
        self.exit = nn.Linear(d_model, d_model)  # the predictor's output projection
        self.traits = nn.Linear(d_model, PRIOR_PARAMETER_COUNT)  # regresses the prior's parameters
        self.decoder = nn.Sequential(
            nn.Linear(d_model + SCALE_FEATURE_COUNT, layer_config.d_ff),
            nn.GELU(),
            nn.Linear(layer_config.d_ff, layer_config.d_ff),
            nn.GELU(),
            nn.Linear(layer_config.d_ff, BIN_COUNT),
        )

    @property
    def device(self) -> torch.device:
        return self.exit.weight.device

    def forward(self, scaled: Tensor, scale_features: Tensor, example_count: int) -> tuple[Tensor, Tensor]:
        """Maps [episode, series, period + step] to the held-out series' future latents and bin logits."""
        time_features = self._compute_time_features()
        memory = self._encode_examples(scaled[:, :example_count], scale_features[:, :example_count], time_features)
        held_out_features = scale_features[:, example_count:]
        x = self._build_prompts(scaled[:, example_count:, : self.context_length], held_out_features, time_features)
        for attention, feed_forward in self.predictor.blocks:
            x = feed_forward(attention(x, attention.project_memory(memory), None))
        latents = self.exit(self.predictor.final_layer_norm(x)).unflatten(1, (-1, self.native_horizon))
        step_features = held_out_features[:, :, None].expand(-1, -1, self.native_horizon, -1)
        logits = self.decoder(torch.cat([latents.detach(), step_features], dim=-1)).float()
        return latents, logits

    def compute_loss_terms(self, episodes: Floats) -> dict[str, Tensor]:
        """Returns the unweighted losses on `episodes` [episode, series, period + step + prior parameter]."""
        value_count = episodes.shape[-1] - PRIOR_PARAMETER_COUNT
        values, prior_parameters = self.to_tensor(episodes).split([value_count, PRIOR_PARAMETER_COUNT], dim=-1)
        held_out = slice(self.example_count, None)
        future = slice(self.context_length, None)
        scaler = EpisodeScaler.fit(values, self.example_count, self.context_length)
        scaled = scaler.transform(values)
        scale_features = scaler.compute_scale_features()
        latents, logits = self(scaled, scale_features, self.example_count)
        with torch.no_grad():
            time_features = self._compute_time_features()
            target_latents = self.target(scaled[:, held_out], scale_features[:, held_out], time_features)[:, :, future]

        # Counts are dequantized with evenly spread offsets; otherwise the network must learn each integer's bin.
        dither = torch.linspace(-0.5, 0.5, 97, device=self.device)[torch.arange(values.numel()) * 37 % 97]
        scaled_actual = scaler.transform(values + scaler.is_count * dither.view_as(values))[:, held_out, future]
        bin_positions = (scaled_actual + SCALED_LIMIT) * (BIN_COUNT / 2 / SCALED_LIMIT)
        bin_indices = bin_positions.clamp(max=BIN_COUNT - 1).nan_to_num(IGNORE_INDEX).long()
        return {
            "bins": functional.cross_entropy(logits.flatten(0, 2), bin_indices.flatten()),
            "latents": functional.mse_loss(latents.float(), target_latents.float()),
            "prior_parameters": functional.mse_loss(
                self.traits(latents.mean(2)).float(), prior_parameters[:, held_out].float()
            ),
        }

    def compute_loss(self, episodes: Floats) -> Tensor:
        """Returns the total loss. With gradients enabled (not in validation), first updates the target embedder."""
        if torch.is_grad_enabled():
            for target, source in zip(self.target.parameters(), self.embedder.parameters(), strict=True):
                target.data.lerp_(source.data, 1 - TARGET_EMA_DECAY)
        losses = self.compute_loss_terms(episodes)
        return (
            losses["bins"]
            + LATENT_LOSS_WEIGHT * losses["latents"]
            + PRIOR_PARAMETER_LOSS_WEIGHT * losses["prior_parameters"]
        )

    def freeze(self, factory: LinearFactory) -> None:
        self.requires_grad_(False)
        self._inference_dtype = factory.dtype

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        tokens_per_episode = self.example_count * (self.context_length + self.native_horizon)
        return max(1, 8 * self.get_token_budget() // tokens_per_episode)

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        """Forecasts in segments of the native horizon, each from the same past and that segment of the examples."""
        assert batch.examples is not None
        examples = batch.examples[:, : self.example_count]
        example_past = _pad_or_truncate(examples[..., :-horizon], self.context_length)
        past = np.concatenate([example_past, _pad_or_truncate(batch.past, self.context_length)], axis=1)
        # As in training, the examples have no history before the forecast series' first observation.
        np.copyto(past, np.nan, where=np.logical_and.accumulate(np.isnan(past[:, -1:]), axis=-1))

        # The padding adds a row for the forecast series and completes the last segment.
        padding = ((0, 0), (0, 1), (0, -horizon % self.native_horizon))
        future = np.pad(examples[..., -horizon:], padding, constant_values=np.nan)
        quantile_segments = []
        mean_segments = []
        for segment in np.split(future, future.shape[-1] // self.native_horizon, axis=-1):
            episodes = self.to_tensor(np.concatenate([past, segment], axis=-1))
            segment_quantiles, segment_means = self._predict_segment(episodes)
            quantile_segments.append(segment_quantiles)
            mean_segments.append(segment_means)
        quantiles = torch.cat(quantile_segments, dim=2)[:, :, :horizon].cpu().numpy()
        means = torch.cat(mean_segments, dim=2)[:, :, :horizon].cpu().numpy()
        return RawForecast(QUANTILE_LEVELS, quantiles, means.repeat(2, axis=-1))

    def encode_history(self, past: Tensor) -> tuple[Tensor, Tensor]:
        past = functional.pad(past, (self.context_length - past.shape[-1], 0), value=torch.nan)
        scaler = EpisodeScaler.fit(past, 1, self.context_length)
        time_features = self._compute_time_features()[: self.context_length]
        latents = self.embedder(scaler.transform(past), scaler.compute_scale_features(), time_features)
        return latents[:, 0], ~past[:, 0].isnan()

    def _encode_examples(self, scaled: Tensor, scale_features: Tensor, time_features: Tensor) -> Tensor:
        """Returns one token per example, as [episode, example, d_model]."""
        latents = self.embedder(scaled, scale_features, time_features)
        origin_latent = latents[:, :, self.context_length - 1]
        mean_future_latent = latents[:, :, self.context_length :].mean(2)
        x: Tensor = self.pool_example(torch.cat([origin_latent, mean_future_latent], dim=-1)).float()
        for attention, feed_forward in self.encoder.blocks:
            x = feed_forward(attention(x, None))
        return self.encoder.final_layer_norm(x)  # type: ignore[no-any-return]

    def _build_prompts(self, scaled_past: Tensor, scale_features: Tensor, time_features: Tensor) -> Tensor:
        """Returns one query per held-out series and step, as [episode, series * step, d_model]."""
        latents = self.embedder(scaled_past, scale_features, time_features[: self.context_length])
        history_summary = self.pool_history(torch.cat([latents[:, :, -1], latents.mean(2)], dim=-1))
        prompts: Tensor = history_summary[:, :, None] + self.prompt(time_features[self.context_length :])
        return prompts.flatten(1, 2).float()

    def _predict_segment(self, episodes: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the quantiles [episode, 1, step, level] and means [episode, 1, step, 1] of the last series."""
        example_count = episodes.shape[1] - 1
        scaler = EpisodeScaler.fit(episodes, example_count, self.context_length)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._inference_dtype == torch.bfloat16):
            _, logits = self(scaler.transform(episodes), scaler.compute_scale_features(), example_count)
            probabilities = logits.softmax(-1).double()

        cdf = probabilities.cumsum(-1)
        levels = probabilities.new_tensor(QUANTILE_LEVELS).expand(*probabilities.shape[:-1], -1).contiguous()
        bin_indices = torch.searchsorted(cdf, levels).clamp(max=BIN_COUNT - 1)
        fraction_above = (cdf.gather(-1, bin_indices) - levels) / probabilities.gather(-1, bin_indices)
        quantiles = scaler.decode_bin_positions(bin_indices + 1 - fraction_above)

        bin_centers = scaler.decode_bin_positions(torch.arange(BIN_COUNT, device=self.device) + 0.5).clamp(min=0)
        bin_centers = torch.where(scaler.is_count[..., None], bin_centers.round(), bin_centers)
        return quantiles, (probabilities * bin_centers).sum(-1, keepdim=True)

    def _compute_time_features(self) -> Tensor:
        """Returns the time (0 at the origin, 1 at the last step) and its Fourier features, for each period and step."""
        time = torch.arange(1 - self.context_length, self.native_horizon + 1, device=self.device) / self.native_horizon
        angles = 2 * math.pi * time[:, None] * torch.arange(1, HARMONIC_COUNT + 1, device=self.device)
        return torch.cat([time[:, None], angles.sin(), angles.cos()], dim=-1)


def _pad_or_truncate(values: Floats, period_count: int) -> Floats:
    """Returns the last `period_count` periods of `values`, left-padded with NaN."""
    left_padding = max(0, period_count - values.shape[-1])
    return np.pad(values[..., -period_count:], ((0, 0), (0, 0), (left_padding, 0)), constant_values=np.nan)
