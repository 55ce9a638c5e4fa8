"""Backtests of jobs with a `new_items` section."""

import pandas as pd
import pytest

from chronos_dist import backtest
from tests.new_items.support import make_new_items_job, make_series, offset_date
from tests.support import make_launch_catalog, read_output_table


def test_launch_forecasts_use_only_earlier_sales(tmp_path):
    """The latest launch sells ten times as much from its fourth day, which no earlier value predicts."""
    frame = pd.concat([make_launch_catalog(), make_series("latest", 42, [30.0] * 3 + [300.0] * 39)])
    job = make_new_items_job(tmp_path, frame=frame)
    summary = backtest(job, backtest={"launches": 1, "windows": 1})
    scores = read_output_table(job, "launch_scores").set_index(["method", "age"])
    assert set(scores.series) == {1}
    assert (scores.bias.xs(0, level="age") < -0.85).all()
    assert (scores.bias.xs(3, level="age") < -0.85).all()
    assert scores.bias["own-level", 3] == pytest.approx(-0.9)
    assert scores.bias["analogs", 28] > -0.5
    assert "WQL on launches" in str(summary)


def test_window_scores_include_items_launched_in_the_window(tmp_path):
    frame = pd.concat([make_launch_catalog(), make_series("toy", 10, 28.0)])
    job = make_new_items_job(tmp_path, [{"item": "toy", "launch": offset_date(-9)}], frame)
    backtest(job, backtest={"windows": 1})
    new_segment = read_output_table(job, "breakdowns").query("segment == 'new' and model == 'seasonal-naive'")
    assert new_segment.points.item() == 10
    assert abs(new_segment.bias.item()) < 0.1
