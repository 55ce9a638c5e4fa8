"""The model input: right-aligned histories with their covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from chronos_dist.errors import InputError
from chronos_dist.series.hashing import mix_bits

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Batch:
    """A batch of series. NaN marks a masked value, and the last column of `past` is each series' origin."""

    past: Floats  # [series, variate, period]; the targets come first
    ids: NDArray[np.uint64]  # [series]; seeds each series' random draws
    target_count: int = 1
    future: Floats | None = None  # [series, variate, step]; NaN for targets and past-only covariates
    season: int = 1  # the seasonal period, used by the baselines
    examples: Floats | None = None  # [series, example, period + step]: related series, the most similar first

    def __len__(self) -> int:
        return len(self.past)

    @property
    def variate_count(self) -> int:
        return int(self.past.shape[1])

    @property
    def history(self) -> Floats:
        """A view of `past` without the covariates, as [series, target, period]."""
        return self.past[:, : self.target_count]

    def compute_lengths(self) -> Ints:
        """Returns the number of periods from each series' first observation to its origin."""
        is_observed = ~np.isnan(self.past).all(axis=1)
        return np.asarray(is_observed.shape[1] - is_observed.argmax(axis=1))

    def take(self, rows: NDArray[Any] | slice, period_count: int | None = None) -> "Batch":
        """Returns the series at `rows`, truncated to their last `period_count` periods."""
        first_column = -period_count if period_count else 0
        return replace(
            self,
            past=self.past[rows, :, first_column:],
            ids=self.ids[rows],
            future=None if self.future is None else self.future[rows],
            examples=None if self.examples is None else self.examples[rows],
        )

    def split_targets(self) -> "Batch":
        """Returns a univariate batch with one series per target and no covariates."""
        if self.variate_count == 1:
            return self
        return Batch(self.history.reshape(-1, 1, self.past.shape[2]), self.get_target_ids().ravel(), season=self.season)

    def get_target_ids(self) -> NDArray[np.uint64]:
        """Returns a distinct id for each target of each series, as [series, target]."""
        return np.add(self.ids[:, None], np.arange(self.target_count, dtype=np.uint64))

    @classmethod
    def from_arrays(cls, series: Sequence[ArrayLike], context: int, ids: NDArray[np.uint64] | None) -> "Batch":
        """Builds a univariate batch from the last `context` values of each array. Non-finite values are masked."""
        histories = [_to_history(values, index, context) for index, values in enumerate(series)]
        past = np.full((len(histories), max([1, *map(len, histories)])), np.nan)
        for row, history in zip(past, histories, strict=True):
            row[len(row) - len(history) :] = history
        is_masked = ~np.isfinite(past)
        past[is_masked] = np.nan
        if ids is None:
            # Hashing the values makes the random draws independent of a series' index in the list.
            ids = mix_bits(past.view(np.uint64).sum(axis=1, dtype=np.uint64, where=~is_masked))
        if len(ids) != len(past):
            raise InputError(f"{len(ids)} ids for {len(past)} series; pass one id per series")
        return cls(past[:, None], ids)


def _to_history(values: ArrayLike, index: int, context: int) -> Floats:
    try:
        array = np.ma.filled(np.asanyarray(values, dtype=np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"series {index} is not an array of numbers: {error}") from None
    if array.ndim != 1:
        raise InputError(
            f"series {index} has {array.ndim} dimensions; pass a list of 1-D arrays, as in predict([values], ...)"
        )
    return array[-context:]
