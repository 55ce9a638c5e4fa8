"""Distributions given by quantiles: linear between the known levels, exponential beyond them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from chronos_dist.series.batch import Bools, Floats


@dataclass(frozen=True)
class Quantiles:
    levels: tuple[float, ...]
    values: Floats  # [series, target, step, level]

    def select_levels(self, levels: tuple[float, ...]) -> Self:
        """Returns the quantiles at `levels`, which must be a subset of its own."""
        if levels == self.levels:
            return self
        level_indices = [self.levels.index(level) for level in levels]
        return replace(self, levels=levels, values=self.values[..., level_indices])


@dataclass(frozen=True)
class RawForecast(Quantiles):
    """A model's output at its native levels, not yet sorted or floored."""

    # [series, target, step, 2]: E[y] and E[max(y, 0)], from a model that computes them more exactly than its quantiles
    means: Floats | None = None
    used_fallback: Bools | None = None  # [series, target]: the fit failed, and seasonal naive was used


def interpolate_at_positions(sorted_values: Floats, positions: Floats) -> Floats:
    """Interpolates linearly at fractional `positions` along the last axis."""
    lower = np.take_along_axis(sorted_values, np.floor(positions).astype(int), -1)
    upper = np.take_along_axis(sorted_values, np.ceil(positions).astype(int), -1)
    return np.asarray(np.minimum(lower + (upper - lower) * (positions % 1), upper))


class QuantileFunction:
    """Sorted knots with extrapolated tails. Where `is_floored` [series, target] is true, no value lies below 0."""

    def __init__(self, forecast: RawForecast, is_floored: Bools | None = None) -> None:
        if is_floored is None:
            is_floored = np.zeros(forecast.values.shape[:2], dtype=bool)
        levels = np.array(forecast.levels)
        self._levels = levels
        self._model_means = forecast.means
        self._is_floored = is_floored
        self._floor = np.where(is_floored, 0.0, -np.inf)[:, :, None, None]
        knots = np.maximum(np.sort(forecast.values, axis=-1), self._floor)
        self._knots = knots
        # Each tail is the exponential that passes through the two outermost knots.
        self._lower_scale = (knots[..., 1] - knots[..., 0]) / np.log(levels[1] / levels[0])
        self._upper_scale = (knots[..., -1] - knots[..., -2]) / np.log((1 - levels[-2]) / (1 - levels[-1]))

    def compute_quantiles(self, levels: Sequence[float]) -> Floats:
        """Returns the quantiles [series, target, step, level] at `levels`."""
        requested = np.array(levels)
        known = self._levels
        if np.array_equal(requested, known):
            return self._knots.copy()
        positions = np.interp(requested, known, np.arange(len(known)))
        lower_indices = positions.astype(int)
        lower = self._knots[..., lower_indices]
        upper = self._knots[..., np.minimum(lower_indices + 1, len(known) - 1)]
        values = np.minimum(lower + (upper - lower) * (positions - lower_indices), upper)
        for index in np.flatnonzero(requested < known[0]):
            values[..., index] -= self._lower_scale * np.log(known[0] / requested[index])
        for index in np.flatnonzero(requested > known[-1]):
            values[..., index] += self._upper_scale * np.log((1 - known[-1]) / (1 - requested[index]))
        return np.asarray(np.maximum(values, self._floor))

    def compute_mean(self) -> Floats:
        """Returns the model's own mean if it has one, and otherwise the integral of the quantile function."""
        is_floored = self._is_floored[:, :, None]
        if self._model_means is not None:
            return np.where(is_floored, self._model_means[..., 1], self._model_means[..., 0])
        edges = np.concatenate([[0], (self._levels[1:] + self._levels[:-1]) / 2, [1]])
        lowest_knot = self._knots[..., 0]
        scale = self._lower_scale
        # The floor truncates the lower tail at this multiple of its scale.
        floor_distance = np.divide(lowest_knot, scale, out=np.full_like(scale, np.inf), where=is_floored & (scale > 0))
        lower_tail = self._levels[0] * scale * np.expm1(-floor_distance)
        upper_tail = (1 - self._levels[-1]) * self._upper_scale
        # Offsets from the lowest knot keep the mean of a constant distribution exact.
        offsets = self._knots - lowest_knot[..., None]
        widths = np.diff(edges)
        body = np.einsum("...l,l->...", offsets, widths)
        return np.asarray(lowest_knot + body + lower_tail + upper_tail)
