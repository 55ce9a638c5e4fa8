"""Chronos-T5's tokenizer: it divides values by their mean absolute value and quantizes them into uniform bins."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

MIN_SPAN_BINS = 8  # quantization destroys the shape of a history that spans fewer bins
PEAK_RANGE_FRACTION = 0.8  # where in the token range the peak of a rescaled series lies


@dataclass(frozen=True)
class AffineTransform:
    """Defines value = offset + scale * bin center. Both fields are [series, 1] in float64."""

    offset: Tensor
    scale: Tensor


class Tokenizer:
    def __init__(self, chronos_config: dict[str, Any]) -> None:
        limits = chronos_config["tokenizer_kwargs"]
        self.vocabulary_size: int = chronos_config["n_tokens"]
        self.pad_token_id: int = chronos_config["pad_token_id"]
        self.eos_token_id: int = chronos_config["eos_token_id"]
        self._appends_eos: bool = chronos_config["use_eos_token"] and chronos_config["model_type"] == "seq2seq"
        self._first_bin_id = chronos_config["n_special_tokens"] + 1  # the checkpoints were trained with one id unused
        self._high_limit = limits["high_limit"]

        bin_count = self.vocabulary_size - self._first_bin_id
        centers = torch.linspace(limits["low_limit"], self._high_limit, bin_count, device="cpu")
        self._bin_edges = (centers[1:] + centers[:-1]) / 2
        self._bin_width = float(centers[1] - centers[0])
        centers[centers.abs() < self._bin_width / 100] = 0.0  # linspace misses 0 by a rounding error
        self.bin_centers = torch.cat([centers[:1].expand(self._first_bin_id), centers]).double()  # indexed by token id

    def fit(self, past: Tensor) -> AffineTransform:
        """Returns mean scaling, except for series whose peaks it would clip or whose shape it would flatten."""
        maximum = past.nan_to_num(-torch.inf).amax(-1, keepdim=True)
        minimum = past.nan_to_num(torch.inf).amin(-1, keepdim=True)
        mean_magnitude = past.abs().nanmean(-1, keepdim=True)

        peak = torch.maximum(maximum.abs(), minimum.abs())
        is_clipped = peak > self._high_limit * mean_magnitude
        scale = torch.where(is_clipped, peak / (PEAK_RANGE_FRACTION * self._high_limit), mean_magnitude)
        scale = torch.where(scale > 0, scale, 1.0)

        # A nearly flat series is transformed to a span of 1 and, like a mean-scaled series, a mean of 1.
        span = maximum - minimum
        is_flat = (span > 0) & (span < MIN_SPAN_BINS * self._bin_width * mean_magnitude)
        offset = torch.where(is_flat, past.nanmean(-1, keepdim=True) - span, 0.0)
        return AffineTransform(offset, torch.where(is_flat, span, scale))

    def encode(self, values: Tensor, transform: AffineTransform) -> Tensor:
        """Returns the token ids of `values`. NaN becomes the pad token."""
        scaled = (values - transform.offset).float() / transform.scale.float()
        token_ids = torch.bucketize(scaled, self._bin_edges.to(values.device), right=True) + self._first_bin_id
        token_ids = token_ids.masked_fill(values.isnan(), self.pad_token_id)
        return functional.pad(token_ids, (0, 1), value=self.eos_token_id) if self._appends_eos else token_ids

    def decode_vocabulary(self, transform: AffineTransform) -> Tensor:
        """Returns the value of every token id, as [series, token] in ascending order."""
        return transform.offset + transform.scale * self.bin_centers.to(transform.scale.device)
