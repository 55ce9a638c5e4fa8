import pandas as pd
import pytest

from chronos_dist import backtest
from tests.support import load_public_job

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    """Returns the scores of M5's latest 500 launches. Up to an age of 3 days, they don't depend on model.name."""
    settings = {"model.name": "naive", "new_items.method": "auto", "backtest": {"windows": 1, "models": "naive"}}
    summary = backtest(load_public_job("m5_store", tmp_path_factory.mktemp("m5"), **settings))
    scores = pd.DataFrame(summary.launch_scores)
    assert set(scores.series) == {500}
    return scores.set_index(["age", "method"])


def test_analogs_beat_the_average_launch_before_the_first_sale(scores):
    losses = scores.wql[0]
    assert losses["analogs"] < min(losses["average-launch"], losses["average-launch, geometric"])


def test_analogs_beat_the_count_distribution_after_three_days(scores):
    assert scores.wql[3, "analogs"] < 0.95 * scores.wql[3, "own-level"]


def test_bias_after_three_days_does_not_regress(scores):
    assert abs(scores.bias[3, "analogs"]) < 0.19  # docs/accuracy.md reports 0.18.


# Only pytest.fail is an expected failure: an AssertionError in the fixture or in the backtest is reported.
@pytest.mark.xfail(reason="the bias is 0.18", raises=pytest.fail.Exception, strict=True)
def test_bias_after_three_days_is_below_15_percent(scores):
    bias = scores.bias[3, "analogs"]
    if not abs(bias) < 0.15:
        pytest.fail(f"the bias is {bias:.3f}")
