import pandas as pd
import pytest

from benchmarks.accuracy import PUBLISHED_SCORES, SEASONS
from chronos_dist import backtest
from tests.support import BOLT, load_public_job, read_output_table

pytestmark = pytest.mark.long
CALIBRATION_SETTINGS = {
    "origin": "latest",
    "input.known": [],
    "model.calibrate": True,
    "backtest": {"windows": 4, "models": BOLT},
}


@pytest.mark.parametrize("dataset", PUBLISHED_SCORES)
def test_published_chronos_scores_are_reproduced(dataset, tmp_path):
    settings = {"model.context": 2048, "backtest": {"windows": 1, "season": SEASONS.get(dataset)}}
    summary = backtest(load_public_job(dataset, tmp_path, **settings))
    scores = pd.DataFrame(summary.scores).set_index("model")[["mase", "wql"]]
    assert scores.loc["seasonal-naive-point"].tolist() == pytest.approx(PUBLISHED_SCORES[dataset][:2], rel=0.001)
    assert (scores.loc[BOLT] / PUBLISHED_SCORES[dataset][2:] < 1.01).all()


@pytest.mark.parametrize("dataset", ["walmart_weekly", "aus_retail", "dominicks_oj", "rossmann"])
def test_calibrated_intervals_have_nominal_coverage(dataset, tmp_path):
    job = load_public_job(dataset, tmp_path, **CALIBRATION_SETTINGS)
    backtest(job)
    assert 0.76 <= read_output_table(job.output.path, "scores").query("model == @BOLT").coverage.mean() <= 0.84


def test_calibration_removes_the_bias_of_low_rate_series_on_m5(tmp_path):
    job = load_public_job("m5_store", tmp_path, **CALIBRATION_SETTINGS)
    backtest(job)
    low_rate_scores = read_output_table(job.output.path, "breakdowns").query("model == @BOLT and segment == '0 to 0.2'")
    assert abs(low_rate_scores.bias.mean()) < 0.1
