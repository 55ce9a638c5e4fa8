"""Chronos-T5: a language model over value tokens. The sample paths of a series share one cross-attention cache."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.families.sampling import invert_cdf, select_candidates
from chronos_dist.models.families.tokenizer import Tokenizer
from chronos_dist.models.nn.attention import (
    MASKED_LOGIT,
    CrossAttention,
    SelfAttention,
    build_mask_bias,
    compute_attention,
)
from chronos_dist.models.nn.frozen_linear import FrozenLinear, LinearFactory
from chronos_dist.models.nn.layers import FeedForward, LayerConfig, create_embedding, create_linear
from chronos_dist.models.nn.network import Network
from chronos_dist.models.nn.stack import Stack, T5Encoder
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch, Floats
from chronos_dist.series.hashing import draw_uniform

QUANTILE_LEVELS = (0.001, 0.005, *(percent / 100 for percent in range(1, 100)), 0.995, 0.999)
# Attention reads the entire KV cache and masks the unused steps, because multiplying by a slice would copy it.
CACHE_GROWTH_STEPS = 8


class CausalAttention(SelfAttention):
    def decode_step(self, x: Tensor, kv_cache: Tensor, position: int, bias: Tensor) -> Tensor:
        """Processes one token per path, `x` [series, path, d_model], and writes its key and value at `position`.

        `kv_cache` is [2, series * path, head, step, head_dim].
        """
        qkv = self.projections.project_input(self.layer_norm(x).flatten(0, 1)[:, None], "qkv")
        kv_cache[:, :, :, position : position + 1] = qkv[1:]
        attended = compute_attention(qkv[0], kv_cache[0], kv_cache[1], bias)
        return x + self.projections.project_output(attended).view_as(x)


class T5(Network):
    def __init__(self, config: dict[str, Any], has_tied_embeddings: bool = True) -> None:
        super().__init__(config)
        layer_config = LayerConfig.from_model_config(config)
        self.layer_config = layer_config
        self.chronos_config = config["chronos_config"]
        self.native_horizon: int = self.chronos_config["prediction_length"]
        self.tokenizer = Tokenizer(self.chronos_config)
        self.shared = create_embedding(config["vocab_size"], layer_config.d_model)
        self.encoder = T5Encoder(config)
        blocks: list[list[nn.Module]] = [
            [
                CausalAttention(layer_config, "SelfAttention"),
                CrossAttention(layer_config),
                FeedForward(layer_config, "DenseReluDense"),
            ]
            for _ in range(config.get("num_decoder_layers") or config["num_layers"])
        ]
        self.decoder = Stack(layer_config, blocks)
        self.decoder.add_position_bias(config, is_causal=True)
        self.lm_head = None if has_tied_embeddings else create_linear(layer_config.d_model, config["vocab_size"])
        self.start_token_id: int = config.get("decoder_start_token_id", 0)
        self._frozen_lm_head: FrozenLinear | None = None

    @classmethod
    def from_scratch(cls, config: dict[str, Any]) -> "T5":
        """Returns a network with T5's initialization, in which the query weights include the attention scale."""
        network = cls(config)
        for name, weight in network.named_parameters():
            if weight.ndim == 2:
                fan_in = weight.shape[1]
                if name.endswith(".q.weight"):
                    fan_in *= network.layer_config.head_dim
                nn.init.normal_(weight, std=fan_in**-0.5)

        # Random Fourier features of the bin centers give adjacent tokens similar initial embeddings.
        d_model = network.layer_config.d_model
        bin_centers = network.tokenizer.bin_centers.float()
        frequencies = torch.logspace(-1, math.log10(len(bin_centers) / 20), d_model)
        phases = 2 * math.pi * torch.rand(d_model)
        fourier_features = 2**0.5 * torch.sin(bin_centers[:, None] * frequencies + phases)
        special_token_count = network.chronos_config["n_special_tokens"]
        special_embeddings = torch.randn(special_token_count, d_model)
        network.shared.weight.data = torch.cat([special_embeddings, fourier_features[special_token_count:]])
        return network

    def forward(self, context_ids: Tensor, labels: Tensor) -> Tensor:
        """Returns the teacher-forced logits of all steps, as [series, step, token]."""
        token_mask = context_ids != self.tokenizer.pad_token_id
        encoder_output = self.encoder(self.shared(context_ids), token_mask)
        x = self.shared(functional.pad(labels[:, :-1], (1, 0), value=self.start_token_id))
        causal_bias = self.decoder.compute_position_bias(labels.shape[1])
        mask_bias = build_mask_bias(token_mask)
        for attention, cross_attention, feed_forward in self.decoder.blocks:
            x = attention(x, causal_bias)
            x = cross_attention(x, cross_attention.project_memory(encoder_output), mask_bias)
            x = feed_forward(x)
        return self.compute_logits(x)

    def encode_history(self, past: Tensor) -> tuple[Tensor, Tensor]:
        context_ids = self.tokenizer.encode(past[:, 0], self.tokenizer.fit(past[:, 0]))
        token_mask = context_ids != self.tokenizer.pad_token_id
        encoder_output = self.encoder(self.shared(context_ids), token_mask)
        return encoder_output, token_mask & (context_ids != self.tokenizer.eos_token_id)

    def compute_logits(self, x: Tensor) -> Tensor:
        normalized = self.decoder.final_layer_norm(x)
        if self._frozen_lm_head is not None:
            return self._frozen_lm_head(normalized)
        return functional.linear(normalized, self._get_lm_head_weight())

    def compute_loss(self, batch: Batch, actual: Floats) -> Tensor:
        """Returns the cross-entropy on the tokens of `actual`, ignoring NaN values."""
        past = self.to_tensor(batch.past[:, 0, -self.context_length :])
        transform = self.tokenizer.fit(past)
        labels = self.tokenizer.encode(self.to_tensor(actual[:, 0]), transform)
        logits = self(self.tokenizer.encode(past, transform), labels)
        return functional.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), ignore_index=self.tokenizer.pad_token_id
        )

    def freeze(self, factory: LinearFactory) -> None:
        # This comes first, because the base class rotates the embedding that a tied head shares.
        lm_head_weight = self._get_lm_head_weight() * self.decoder.final_layer_norm.pop_weight()
        self._frozen_lm_head = factory.create_linear(factory.rotate_basis(lm_head_weight))
        super().freeze(factory)
        self.encoder.fold_final_norm(self.decoder)
        self.encoder.freeze(factory)
        self.decoder.freeze(factory)

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        return max(1, self.get_token_budget() // 6 // max(sampling.samples, 8))

    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        """Returns quantiles of the paths' mean next-token distribution, which has less variance than the samples."""
        past = self.to_tensor(batch.past[:, 0, -self.context_length :])
        uniforms = self.to_tensor(draw_uniform(sampling.seed, batch.ids, sampling.samples, horizon))
        transform = self.tokenizer.fit(past)
        context_ids = self.tokenizer.encode(past, transform)
        token_values = self.tokenizer.decode_vocabulary(transform)
        levels = uniforms.new_tensor(QUANTILE_LEVELS)
        step_quantiles = []
        step_means = []
        for path_token_ids, probabilities in self.generate_distributions(context_ids, uniforms, sampling):
            token_ids = path_token_ids.flatten(1)
            weights = probabilities.flatten(1).double() / sampling.samples
            mixture = torch.zeros_like(token_values).scatter_add_(1, token_ids, weights)
            step_quantiles.append(token_values.gather(1, invert_cdf(mixture, levels)))
            values = token_values.gather(1, token_ids)
            raw_and_floored = torch.stack([values, values.clamp(min=0)], dim=-1)
            step_means.append((raw_and_floored * weights[..., None]).sum(1) / weights.sum(1, keepdim=True))
        quantiles = torch.stack(step_quantiles, 1)[:, None].cpu().numpy()
        means = torch.stack(step_means, 1)[:, None].cpu().numpy()
        return RawForecast(QUANTILE_LEVELS, quantiles, means)

    def generate_distributions(
        self, context_ids: Tensor, uniforms: Tensor, sampling: Sampling
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields each step's candidate token ids and their probabilities, both as [series, path, candidate].

        `uniforms` [series, path, step] holds the random numbers that select each path's tokens.
        """
        temperature = self.chronos_config["temperature"] if sampling.temperature is None else sampling.temperature
        top_k = self.chronos_config["top_k"] if sampling.top_k is None else sampling.top_k
        top_p = self.chronos_config["top_p"] if sampling.top_p is None else sampling.top_p
        series_count, path_count, horizon = uniforms.shape
        sampled_ids = context_ids.new_empty(uniforms.shape)
        for start_step in range(0, horizon, self.native_horizon):
            step_count = min(self.native_horizon, horizon - start_step)
            if start_step == 0:
                decoder = IncrementalDecoder(self, context_ids, path_count, step_count)
            else:
                # Each path continues from its sampled tokens, so the variance keeps growing with the horizon.
                path_context_ids = self._extend_context(context_ids, sampled_ids[..., :start_step])
                decoder = IncrementalDecoder(self, path_context_ids, 1, step_count)
            previous_ids = torch.full_like(sampled_ids[..., 0], self.start_token_id)
            for step in range(start_step, start_step + step_count):
                logits = decoder.decode_step(previous_ids).view(series_count, path_count, -1)
                logits[..., self.tokenizer.eos_token_id] = MASKED_LOGIT
                token_ids, probabilities = select_candidates(logits, temperature, top_k, top_p)
                candidate_indices = invert_cdf(probabilities, uniforms[..., step, None])
                previous_ids = token_ids.gather(-1, candidate_indices)[..., 0]
                sampled_ids[..., step] = previous_ids
                yield token_ids, probabilities

    def _extend_context(self, context_ids: Tensor, sampled_ids: Tensor) -> Tensor:
        """Returns one context per path, [series * path, token], with `sampled_ids` inserted before the EOS token."""
        path_context_ids = context_ids[:, None].expand(-1, sampled_ids.shape[1], -1)
        value_count = context_ids.shape[1] - int(self.chronos_config["use_eos_token"])
        value_ids = torch.cat([path_context_ids[..., :value_count], sampled_ids], dim=-1)[..., -self.context_length :]
        return torch.cat([value_ids, path_context_ids[..., value_count:]], dim=-1).flatten(0, 1)

    def _get_lm_head_weight(self) -> Tensor:
        weight: Tensor = (self.lm_head or self.shared).weight
        is_scaled = self.config.get("scale_decoder_outputs", self.config.get("tie_word_embeddings", True))
        return weight * self.layer_config.d_model**-0.5 if is_scaled else weight


class IncrementalDecoder:
    """Decodes up to `step_count` tokens for each of the `path_count` paths of every context, with KV caches."""

    def __init__(self, model: T5, context_ids: Tensor, path_count: int, step_count: int) -> None:
        self._model = model
        self._path_count = path_count
        self._position = 0
        token_mask = context_ids != model.tokenizer.pad_token_id
        self._mask_bias = build_mask_bias(token_mask)
        self._causal_bias = model.decoder.compute_position_bias(step_count + CACHE_GROWTH_STEPS)
        cache_shape = (2, len(context_ids) * path_count, model.layer_config.head_count, 0, model.layer_config.head_dim)
        self._kv_caches = [context_ids.new_empty(cache_shape, dtype=model.decoder.dtype) for _ in model.decoder.blocks]
        self._memories = self._encode_contexts(context_ids, token_mask)

    def decode_step(self, previous_ids: Tensor) -> Tensor:
        """Returns the logits that follow each path's previous token, as [context, path, token]."""
        position = self._position
        self._position += 1
        if position % CACHE_GROWTH_STEPS == 0:
            for index, kv_cache in enumerate(self._kv_caches):
                self._kv_caches[index] = functional.pad(kv_cache, (0, 0, 0, CACHE_GROWTH_STEPS))
        causal_bias = self._causal_bias[:, :, position : position + 1, : self._kv_caches[0].shape[3]]
        x = self._model.shared(previous_ids.view(-1, self._path_count))
        for block, kv_cache, memory in zip(self._model.decoder.blocks, self._kv_caches, self._memories, strict=True):
            attention, cross_attention, feed_forward = block
            x = attention.decode_step(x, kv_cache, position, causal_bias)
            x = cross_attention(x, memory, self._mask_bias)
            x = feed_forward(x)
        return self._model.compute_logits(x)

    def _encode_contexts(self, context_ids: Tensor, token_mask: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Returns each decoder block's cross-attention keys and values, as [context, head, token, head_dim]."""
        model = self._model
        context_count, token_count = context_ids.shape
        head_count = model.layer_config.head_count
        head_dim = model.layer_config.head_dim
        dtype = model.decoder.dtype
        memories = []
        for _ in model.decoder.blocks:
            # The keys are stored transposed, which is the layout that attention multiplies by.
            keys = context_ids.new_empty((context_count, head_count, head_dim, token_count), dtype=dtype).mT
            values = context_ids.new_empty((context_count, head_count, token_count, head_dim), dtype=dtype)
            memories.append((keys, values))

        # Half the token budget is used, because the attention scores are larger than the activations here.
        chunk_size = max(1, model.get_token_budget() // (2 * token_count))
        for start in range(0, context_count, chunk_size):
            rows = slice(start, start + chunk_size)
            encoder_output = model.encoder(model.shared(context_ids[rows]), token_mask[rows])
            for (keys, values), (_, cross_attention, _) in zip(memories, model.decoder.blocks, strict=True):
                keys[rows], values[rows] = cross_attention.project_memory(encoder_output)
        return memories
