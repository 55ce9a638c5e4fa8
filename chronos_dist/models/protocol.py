"""The interface of every model, and the sampling settings of the autoregressive ones."""

from dataclasses import dataclass
from typing import Literal, Protocol

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.errors import InputError
from chronos_dist.limits import MAX_SAMPLES
from chronos_dist.series.batch import Batch

Precision = Literal["auto", "float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class Sampling:
    """Chronos-T5's sampling settings. None selects the checkpoint's default; `top_k=0` keeps every token."""

    samples: int = 20
    seed: int = 0
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.samples <= MAX_SAMPLES:
            raise InputError(f"samples must be from 1 to {MAX_SAMPLES:,}, not {self.samples}")
        if self.temperature is not None and not self.temperature > 0:
            raise InputError(f"temperature must be above 0, not {self.temperature}")
        if self.top_k is not None and self.top_k < 0:
            raise InputError(f"top_k must be 0 (every token) or more, not {self.top_k}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p}")


class Model(Protocol):
    def forecast(self, batch: Batch, horizon: int, sampling: Sampling) -> RawForecast:
        """Returns quantiles of the batch's targets, at the model's native quantile levels."""

    def get_batch_size(self, context_length: int, variate_count: int, horizon: int, sampling: Sampling) -> int:
        """Returns the number of series of this shape to forecast in one mini-batch."""
