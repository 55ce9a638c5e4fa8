"""Chronos-2: an encoder that attends along time and, at each patch, across a series' variates."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chronos_dist.models.families.patched import PatchedNetwork, StandardScaler, split_into_patches
from chronos_dist.models.nn.attention import SelfAttention, SingleTokenAttention, build_mask_bias, compute_attention
from chronos_dist.models.nn.frozen_linear import LinearFactory
from chronos_dist.models.nn.layers import FeedForward, LayerConfig, PatchProjection, create_embedding
from chronos_dist.models.nn.stack import Stack


class TimeAttention(SelfAttention):
    def forward(self, x: Tensor, bias: Tensor | None, rotary: tuple[Tensor, Tensor], query_count: int) -> Tensor:  # type: ignore[override]
        """Applies attention with rotary position embeddings, and returns the last `query_count` tokens."""
        qkv = self.projections.project_input(self.layer_norm(x), "qkv")
        cosine, signed_sine = rotary
        query_key = qkv[:2].contiguous()
        query, key = torch.addcmul(query_key * cosine, query_key.roll(query_key.shape[-1] // 2, -1), signed_sine)
        attended = compute_attention(query[:, :, -query_count:], key, qkv[2], bias)
        return x[:, -query_count:] + self.projections.project_output(attended)


class VariateAttention(SingleTokenAttention):
    def attend_across_variates(self, x: Tensor, token_mask: Tensor) -> Tensor:
        """Mixes the variates of `x` [series * variate, token, d_model]. `token_mask` is [series, variate, token]."""
        series_count, variate_count, _ = token_mask.shape
        if variate_count == 1:
            return self.forward_single_token(x)
        variate_sequences = x.unflatten(0, (series_count, variate_count)).transpose(1, 2).flatten(0, 1)
        output: Tensor = self(variate_sequences, build_mask_bias(token_mask.mT.flatten(0, 1)))
        return torch.unflatten(output, 0, (series_count, -1)).transpose(1, 2).flatten(0, 1)


class Chronos2(PatchedNetwork):
    """The token sequence of each variate is its past patches, an optional register token, and its future patches."""

    is_multivariate = True

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        layer_config = LayerConfig.from_model_config(config)
        chronos_config = config["chronos_config"]
        self.native_horizon = chronos_config.get("max_output_patches", 1) * self.patch_size
        self._time_scale = chronos_config.get("time_encoding_scale") or self.context_length
        self.shared = create_embedding(1 + self.register_token_count, layer_config.d_model)
        self.input_patch_embedding = PatchProjection(3 * self.patch_size, layer_config.d_ff, layer_config.d_model)
        blocks: list[list[nn.Module]] = [
            [
                TimeAttention(layer_config, "self_attention"),
                VariateAttention(layer_config, "self_attention"),
                FeedForward(layer_config, "mlp"),
            ]
            for _ in range(config["num_layers"])
        ]
        self.encoder = Stack(layer_config, blocks)
        output_size = len(self.levels) * self.patch_size
        self.output_patch_embedding = PatchProjection(layer_config.d_model, layer_config.d_ff, output_size)

    def freeze(self, factory: LinearFactory) -> None:
        super().freeze(factory)
        self.input_patch_embedding.freeze_as_input(factory)
        layers = [layer for block in self.encoder.blocks for layer in block]
        for layer in layers[:-2]:
            layer.freeze(factory)
        for layer in layers[-2:]:  # they process only the future patches, so quantization would save little
            layer.freeze(factory.without_quantization())
        self.encoder.dtype = factory.dtype
        self.output_patch_embedding.freeze_as_output(factory, self.encoder.final_layer_norm)

    def forward(self, past: Tensor, future: Tensor, target_count: int) -> Tensor:
        step_count = future.shape[-1]
        future_patch_count = math.ceil(step_count / self.patch_size)
        padded_future = functional.pad(future, (0, -step_count % self.patch_size), value=torch.nan)
        x, token_mask = self._embed_patches(past, padded_future, future_patch_count)
        x = self._run_encoder(x, token_mask, future_patch_count)
        x = self.encoder.final_layer_norm(x.unflatten(0, past.shape[:2])[:, :target_count])
        quantiles: Tensor = self.output_patch_embedding(x).unflatten(-1, (len(self.levels), -1))
        return quantiles.mT.flatten(2, 3)[:, :, :step_count]

    def encode_history(self, past: Tensor) -> tuple[Tensor, Tensor]:
        future = torch.full((len(past), 1, self.patch_size), torch.nan, device=self.device)
        scaled_past = StandardScaler.fit(past, self.uses_arcsinh).transform(past)
        x, token_mask = self._embed_patches(scaled_past, future, 1)
        encoder_output = self.encoder.final_layer_norm(self._run_encoder(x, token_mask, x.shape[1]))
        past_patch_count = x.shape[1] - self.register_token_count - 1
        return encoder_output[:, :past_patch_count], token_mask[:, 0, :past_patch_count]

    def _run_encoder(self, x: Tensor, token_mask: Tensor, output_token_count: int) -> Tensor:
        """Returns the last `output_token_count` tokens. The final block skips the others."""
        bias = build_mask_bias(token_mask.flatten(0, 1))
        rotary = self._compute_rotary_embedding(x.shape[1])
        for block in self.encoder.blocks:
            time_attention, variate_attention, feed_forward = block
            query_count = output_token_count if block is self.encoder.blocks[-1] else x.shape[1]
            x = time_attention(x, bias, rotary, query_count)
            x = variate_attention.attend_across_variates(x, token_mask[..., -query_count:])
            x = feed_forward(x)
        return x

    def _embed_patches(self, past: Tensor, future: Tensor, future_patch_count: int) -> tuple[Tensor, Tensor]:
        """Returns the tokens [series * variate, token, d_model] and their mask [series, variate, token]."""
        patches, patch_mask = split_into_patches(torch.cat([past, future], dim=-1), self.patch_size)
        past_patch_count = patches.shape[2] - future_patch_count
        offsets = torch.arange(
            -past_patch_count * self.patch_size, future_patch_count * self.patch_size, device=self.device
        )
        time_encoding = (offsets / self._time_scale).view(-1, self.patch_size).expand(*patches.shape[:3], -1)
        x = self.input_patch_embedding(torch.cat([time_encoding, patches], dim=-1).flatten(0, 1))
        if self.register_token_count:
            register_token = self.shared.weight[1].expand(len(x), 1, -1)
            x = torch.cat([x[:, :past_patch_count], register_token, x[:, past_patch_count:]], dim=1)
        token_mask = functional.pad(patch_mask[..., :past_patch_count], (0, x.shape[1] - past_patch_count), value=True)
        return x, token_mask

    def _compute_rotary_embedding(self, token_count: int) -> tuple[Tensor, Tensor]:
        """Returns cosines and signed sines. Positions count from the end, so left padding does not affect rounding."""
        head_dim = self.config["d_kv"]
        exponents = -torch.arange(0, head_dim, 2, device=self.device) / head_dim
        frequencies = self.config.get("rope_theta", 10000.0) ** exponents
        angles = torch.arange(1 - token_count, 1, device=self.device)[:, None] * frequencies
        cosine = angles.cos().to(self.encoder.dtype)
        sine = angles.sin().to(self.encoder.dtype)
        return torch.cat([cosine, cosine], dim=-1), torch.cat([-sine, sine], dim=-1)
