"""Runs a model over any number of series, in mini-batches of similar length."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.nn.network import Network
from chronos_dist.models.protocol import Model, Sampling
from chronos_dist.series.batch import Batch, Bools, Ints
from chronos_dist.series.filling import compute_observed_mean

# int8 rounding errors are noticeable in series that are smooth or short.
MIN_SMOOTH_AUTOCORRELATION = 0.8  # at lag 1
MAX_SHORT_LENGTH = 32  # periods


class BatchRunner:
    """Splits a batch into mini-batches that fit in memory, and returns the outputs in the batch's row order."""

    def __init__(self, model: Model, sampling: Sampling, get_float_model: Callable[[], Model] | None = None) -> None:
        """If `model` runs in int8, `get_float_model` returns the unquantized model for smooth and short series."""
        self._model = model
        self._sampling = sampling
        self._get_float_model = get_float_model
        self._halving_count = 0  # persists between calls, so that an out-of-memory error is not repeated

    def __call__(self, batch: Batch, horizon: int) -> RawForecast:
        def forecast_mini_batch(model: Model, mini_batch: Batch) -> RawForecast:
            return model.forecast(mini_batch, horizon, self._sampling)

        forecasts, output_indices = self._run(batch, horizon, forecast_mini_batch)
        arrays = {}
        for field_name in ("values", "means", "used_fallback"):
            parts = [getattr(forecast, field_name) for forecast in forecasts]
            if parts[0] is not None:
                arrays[field_name] = np.concatenate(parts)[output_indices]
        return RawForecast(forecasts[0].levels, **arrays)

    def embed(self, batch: Batch) -> NDArray[np.float32]:
        def embed_mini_batch(model: Model, mini_batch: Batch) -> torch.Tensor:
            return cast(Network, model).embed(mini_batch)

        embeddings, output_indices = self._run(batch, 1, embed_mini_batch)
        return np.asarray(torch.cat(embeddings).cpu().numpy()[output_indices])

    def _run[T](self, batch: Batch, horizon: int, infer: Callable[[Model, Batch], T]) -> tuple[list[T], Ints]:
        """Returns the output of each mini-batch, and each series' row index in the concatenated outputs."""
        lengths = batch.compute_lengths()
        assignments = self._assign_models(batch, lengths)
        outputs: list[T] = []
        for model, row_indices in assignments:
            outputs.extend(self._run_mini_batches(model, batch, row_indices, lengths, horizon, infer))
        processing_order = np.concatenate([row_indices for _, row_indices in assignments])
        return outputs, np.argsort(processing_order)

    def _assign_models(self, batch: Batch, lengths: Ints) -> list[tuple[Model, Ints]]:
        """Returns each model to run with the row indices of its series, in descending order of length."""
        row_indices = np.argsort(-lengths, kind="stable")
        if self._get_float_model is not None:
            needs_float = (_is_smooth(batch) | (lengths <= MAX_SHORT_LENGTH))[row_indices]
            if needs_float.any():
                return [(self._model, row_indices[~needs_float]), (self._get_float_model(), row_indices[needs_float])]
        return [(self._model, row_indices)]

    def _run_mini_batches[T](
        self,
        model: Model,
        batch: Batch,
        row_indices: Ints,
        lengths: Ints,
        horizon: int,
        infer: Callable[[Model, Batch], T],
    ) -> Iterator[T]:
        """Yields the output of each mini-batch. After an out-of-memory error, retries with at most half the rows."""
        pending_indices = row_indices
        while len(pending_indices):
            max_length = int(lengths[pending_indices[0]])
            preferred_size = model.get_batch_size(max_length, batch.variate_count, horizon, self._sampling)
            mini_batch_indices = pending_indices[: max(1, preferred_size >> self._halving_count)]
            row_count = len(mini_batch_indices)
            try:
                with torch.inference_mode():
                    output = infer(model, batch.take(mini_batch_indices, max_length))
            except (RuntimeError, MemoryError) as error:
                if row_count == 1 or not _is_out_of_memory(error):
                    raise
                self._halving_count = (preferred_size // row_count).bit_length()
            else:
                yield output
                pending_indices = pending_indices[row_count:]


def _is_smooth(batch: Batch) -> Bools:
    """Returns, for each series, whether the lag-1 autocorrelation of any target exceeds the threshold."""
    variance = compute_observed_mean((batch.history - compute_observed_mean(batch.history)[..., None]) ** 2)
    # The mean squared difference is 2 * (1 - autocorrelation) * variance.
    mean_squared_difference = compute_observed_mean(np.diff(batch.history) ** 2)
    return np.asarray((mean_squared_difference < 2 * (1 - MIN_SMOOTH_AUTOCORRELATION) * variance).any(axis=1))


def _is_out_of_memory(error: Exception) -> bool:
    # The CPU allocator raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)
