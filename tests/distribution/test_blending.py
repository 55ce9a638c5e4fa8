import numpy as np

from chronos_dist.distribution.blending import enumerate_blends, select_blend_weights
from chronos_dist.series.segments import SEGMENTS_PER_TARGET


def make_window_losses(*member_losses):
    """Returns one window's losses, in which each blend's loss is the weighted mean of `member_losses`."""
    series_count = 100
    return np.tile([series_count, *enumerate_blends(len(member_losses)) @ member_losses], (SEGMENTS_PER_TARGET, 1))


def test_improvement_in_one_window_does_not_replace_first_member():
    windows = [make_window_losses(10, 11), make_window_losses(100, 20), make_window_losses(10, 11)]
    assert select_blend_weights(windows, 2)[0].tolist() == [1, 0]


def test_lowest_total_loss_is_selected_among_consistently_better_blends():
    windows = [make_window_losses(10, 9, 8, 20), make_window_losses(100, 50, 90, 1)]
    assert select_blend_weights(windows, 4)[0].tolist() == [0, 1, 0, 0]
