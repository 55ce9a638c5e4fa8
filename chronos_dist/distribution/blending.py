"""Fits the weights of a quantile ensemble by grid search. The losses are sums, so they merge across shards."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from chronos_dist.evaluation.metrics import compute_pinball_loss
from chronos_dist.limits import DECILES
from chronos_dist.series.batch import Bools, Floats
from chronos_dist.series.segments import Segments, pool_small_segments

WEIGHT_DENOMINATOR = 4  # weights are multiples of 1/4: a finer grid overfits, and gives fewer members a zero weight


def enumerate_blends(member_count: int) -> Floats:
    """Returns every weight vector on the grid as [blend, member]. Blend 0 is the first member alone."""
    combinations = combinations_with_replacement(range(member_count), WEIGHT_DENOMINATOR)
    numerators = [np.bincount(combination, minlength=member_count) for combination in combinations]
    return np.array(numerators) / WEIGHT_DENOMINATOR


def compute_blend_losses(
    actual: Floats, member_deciles: Sequence[Floats], is_count: Bools, segments: Segments
) -> Floats:
    """Returns [segment, 1 + blend]: the number of scored series, then the summed pinball loss of each blend.

    `actual` is [series, target, step], and each of `member_deciles` is [series, target, step, decile].
    """
    is_scored = ~np.isnan(actual)
    segment_indices = np.broadcast_to(segments.index[..., None], actual.shape)[is_scored]
    is_rounded = np.broadcast_to(is_count[..., None], actual.shape)[is_scored]
    scored_deciles = [deciles[is_scored] for deciles in member_deciles]
    scored_actual = actual[is_scored]

    columns = [np.bincount(segments.index.ravel(), is_scored.any(axis=-1).ravel(), segments.count)]
    for weights in enumerate_blends(len(scored_deciles)):
        terms = (weight * deciles for weight, deciles in zip(weights, scored_deciles, strict=True) if weight)
        blended = np.asarray(sum(terms))
        np.rint(blended, out=blended, where=is_rounded[:, None].astype(bool))
        losses = compute_pinball_loss(scored_actual, blended, DECILES)
        columns.append(np.bincount(segment_indices, losses, segments.count))
    return np.stack(columns, axis=1).astype(float)


def select_blend_weights(window_losses: Sequence[Floats], member_count: int) -> Floats:
    """Returns the weights with the lowest total loss as [segment, member], from each window's [segment, 1 + blend].

    A blend is eligible only if it is no worse than the first member in every window, so that one atypical window,
    such as Christmas, can't determine the result.
    """
    series_counts = np.sum(window_losses, axis=0)[:, 0]
    losses = np.stack([pool_small_segments(window[:, 1:], series_counts) for window in window_losses])
    is_eligible = (losses <= losses[..., :1]).all(axis=0)
    best_indices = np.where(is_eligible, losses.sum(axis=0), np.inf).argmin(axis=1)
    return np.asarray(enumerate_blends(member_count)[best_indices])
