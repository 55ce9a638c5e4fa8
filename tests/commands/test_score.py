import numpy as np
import pytest

from chronos_dist import InputError, backtest, forecast, score
from tests.support import BOLT, make_job, make_sales, read_output_table


@pytest.mark.parametrize("targets", [["units"], ["units", "it's"]])
def test_score_matches_a_backtest_and_skips_fully_scored_origins(tmp_path, targets):
    frame = make_sales(item_count=520).rename(columns={"item": "job"})
    frame["it's"] = frame.units * 2.5
    job = make_job(tmp_path, frame, keys=["job"], target=targets)
    job["output"]["rename"] = {"job": "item"}
    forecast(job, origin="2024-03-24")
    forecast(job, origin="2024-03-29", quantiles=[0.25, 0.75])
    forecast(job)
    score(job)
    complete, partial = read_output_table(job, "accuracy").sort_values("origin").to_dict("records")
    [expected] = [row for row in backtest(job, backtest={"windows": 1}).scores if row["model"] == BOLT]
    for name in ("wql", "mase", "rmse", "bias", "coverage", "skill", "series"):
        assert complete[name] == pytest.approx(expected[name], rel=1e-4)
    assert (partial["steps"], partial["points"]) == (2, 1040 * len(targets))
    assert np.isnan(partial["mase"])  # MASE requires the median, which that run did not publish.
    assert [str(row["origin"]) for row in score(job).scores] == ["2024-03-29"]


def test_score_requires_forecasts_and_is_idle_without_later_sales(tmp_path):
    job = make_job(tmp_path, make_sales())
    with pytest.raises(InputError, match="no forecasts of job 'default'"):
        score(job)
    forecast(job)
    assert "Nothing new to score" in str(score(job))
