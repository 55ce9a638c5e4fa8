"""Chronos-Bolt: a T5 encoder over patches, and one decoder token that yields the quantiles of all steps."""

from typing import Any

import torch
from torch import Tensor, nn

from chronos_dist.models.families.patched import PatchedNetwork, StandardScaler, split_into_patches
from chronos_dist.models.nn.attention import AttentionLayer, SingleTokenAttention, build_mask_bias, compute_attention
from chronos_dist.models.nn.frozen_linear import LinearFactory
from chronos_dist.models.nn.layers import FeedForward, LayerConfig, PatchProjection, create_embedding
from chronos_dist.models.nn.stack import Stack, T5Encoder


class SingleQueryCrossAttention(AttentionLayer):
    """Cross-attention that applies W_k to its one query and W_v to the result, instead of both to every patch."""

    def __init__(self, layer_config: LayerConfig) -> None:
        super().__init__(layer_config, "EncDecAttention")
        self._frozen_weights: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor, encoder_output: Tensor, bias: Tensor | None) -> Tensor:
        key_weight, value_weight = self._frozen_weights or self._split_weights_by_head()
        query = self.projections.project_input(self.layer_norm(x), "q")[0, :, :, 0]
        absorbed_query = (query.transpose(0, 1) @ key_weight).transpose(0, 1)  # [series, head, d_model]
        pooled = compute_attention(absorbed_query[:, None], encoder_output[:, None], encoder_output[:, None], bias)
        attended = (pooled[:, 0].transpose(0, 1) @ value_weight.mT).transpose(0, 1)
        return x + self.projections.project_output(attended[:, :, None])

    def freeze(self, factory: LinearFactory) -> None:
        key_weight, value_weight = self._split_weights_by_head()
        self._frozen_weights = (
            factory.rotate_basis(key_weight).to(factory.dtype),
            factory.rotate_basis(value_weight).mT.to(factory.dtype).contiguous().mT,
        )
        self.projections.freeze(factory, self.layer_norm, "q")

    def _split_weights_by_head(self) -> tuple[Tensor, Tensor]:
        """Returns W_k and W_v, each as [head, head_dim, d_model]."""
        head_shape = (self.projections.head_count, -1)
        key_weight = self.projections.k.weight.unflatten(0, head_shape)
        value_weight = self.projections.v.weight.unflatten(0, head_shape)
        return key_weight, value_weight


class Bolt(PatchedNetwork):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        layer_config = LayerConfig.from_model_config(config)
        self.native_horizon = config["chronos_config"]["prediction_length"]
        self.shared = create_embedding(1 + self.register_token_count, layer_config.d_model)
        self.input_patch_embedding = PatchProjection(2 * self.patch_size, layer_config.d_ff, layer_config.d_model)
        self.encoder = T5Encoder(config)
        blocks: list[list[nn.Module]] = [
            [
                SingleTokenAttention(layer_config, "SelfAttention"),
                SingleQueryCrossAttention(layer_config),
                FeedForward(layer_config, "DenseReluDense"),
            ]
            for _ in range(config.get("num_decoder_layers") or config["num_layers"])
        ]
        self.decoder = Stack(layer_config, blocks)
        self.decoder.add_position_bias(config, is_causal=True)  # unused with one token, but checkpoints contain it
        output_size = len(self.levels) * self.native_horizon
        self.output_patch_embedding = PatchProjection(layer_config.d_model, layer_config.d_ff, output_size)

    def freeze(self, factory: LinearFactory) -> None:
        super().freeze(factory)
        self.input_patch_embedding.freeze_as_input(factory)
        self.encoder.fold_final_norm(self.decoder)
        self.encoder.freeze(factory)
        self.decoder.freeze(factory.without_quantization())
        self.output_patch_embedding.freeze_as_output(factory, self.decoder.final_layer_norm)

    def forward(self, past: Tensor, future: Tensor, target_count: int) -> Tensor:
        encoder_output, token_mask = self._run_encoder(past)
        bias = build_mask_bias(token_mask)
        x = self.shared.weight[0].expand(len(past), 1, -1)  # the decoder's start token
        for attention, cross_attention, feed_forward in self.decoder.blocks:
            x = attention.forward_single_token(x)
            x = cross_attention(x, encoder_output, bias)
            x = feed_forward(x)
        quantiles: Tensor = self.output_patch_embedding(self.decoder.final_layer_norm(x))
        return torch.unflatten(quantiles, -1, (len(self.levels), -1)).mT[:, :, : future.shape[-1]]

    def encode_history(self, past: Tensor) -> tuple[Tensor, Tensor]:
        encoder_output, token_mask = self._run_encoder(StandardScaler.fit(past, self.uses_arcsinh).transform(past))
        patch_count = token_mask.shape[1] - self.register_token_count
        return encoder_output[:, :patch_count], token_mask[:, :patch_count]

    def _run_encoder(self, scaled_past: Tensor) -> tuple[Tensor, Tensor]:
        patches, token_mask = split_into_patches(scaled_past[:, 0], self.patch_size)
        x = self.input_patch_embedding(patches)
        if self.register_token_count:
            x = torch.cat([x, self.shared.weight[-1].expand(len(x), 1, -1)], dim=1)
            token_mask = nn.functional.pad(token_mask, (0, 1), value=True)
        return self.encoder(x, token_mask), token_mask
