"""Complete histories in staging files, and the training windows that are sliced from them."""

import io
from dataclasses import dataclass

import numpy as np

from chronos_dist.series.batch import Batch, Bools, Floats, Ints
from chronos_dist.series.filling import gather_columns
from chronos_dist.storage.location import Location

MIN_HISTORY_LENGTH = 8  # observations that must precede a window's future


@dataclass(frozen=True)
class WindowSpec:
    """The shape of a window, [variate, context + horizon]. The targets precede the covariates."""

    context_length: int
    horizon: int
    target_count: int = 1
    known_indices: tuple[int, ...] = ()  # the variates whose future values are model inputs

    def split_inputs_and_labels(self, windows: Floats) -> tuple[Batch, Floats]:
        """Returns the model's input batch, and the actual future values as [window, target, step]."""
        past = windows[..., : -self.horizon]
        future = windows[..., -self.horizon :]
        known_future = None
        if self.known_indices:
            is_known = np.isin(np.arange(windows.shape[1]), self.known_indices)
            known_future = np.where(is_known[:, None], future, np.nan)
        batch = Batch(past, np.zeros(len(past), dtype=np.uint64), self.target_count, known_future)
        max_length = int(batch.compute_lengths().max())
        return batch.take(slice(None), max_length), future[:, : self.target_count]

    def is_trainable(self, windows: Floats) -> Bools:
        """Returns the mask of windows with a defined loss: every target's past varies, and the future has a value."""
        past, future = np.split(windows[:, : self.target_count], [-self.horizon], axis=-1)
        is_varying = np.fmax.reduce(past, axis=-1) > np.fmin.reduce(past, axis=-1)
        return np.asarray(np.all(is_varying, axis=1) & ~np.isnan(future).all(axis=(1, 2)))

    def slice_windows(self, histories: Floats, series_indices: Ints, start_indices: Ints) -> Floats:
        """Returns the windows whose futures start at the periods `start_indices`, with NaN outside the histories."""
        period_indices = start_indices[:, None, None] + np.arange(-self.context_length, self.horizon)
        return gather_columns(histories[series_indices], period_indices)


class Histories:
    """The series of one corpus file, as `values` [series, variate, period]."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        is_observed = ~np.isnan(values[:, 0])
        # The flat [series, period] indices at which a window's future can start.
        self.start_indices = np.flatnonzero(is_observed & (is_observed.cumsum(axis=1) > MIN_HISTORY_LENGTH))

    def sample_windows(self, window_spec: WindowSpec, window_count: int, rng: np.random.Generator) -> Floats:
        series_indices, start_indices = np.divmod(rng.choice(self.start_indices, window_count), self.values.shape[2])
        return window_spec.slice_windows(self.values, series_indices, start_indices)


@dataclass(frozen=True)
class Corpus:
    files: list[Location]
    window_counts: list[int]  # per file
    weight: float
    uses_mixup: bool


def save_array(file: Location, values: Floats) -> None:
    buffer = io.BytesIO()
    np.save(buffer, values)
    file.write(buffer.getvalue())


def load_array(file: Location) -> Floats:
    return np.asarray(np.load(io.BytesIO(file.read())))
