import numpy as np
import pandas as pd
import pytest

from chronos_dist import backtest, forecast
from tests.support import LEVELS, make_job, make_sales, read_output_table


@pytest.mark.compat
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(3))
def test_metrics_merged_across_shards_match_gluonts(seed, tmp_path):
    from gluonts.dataset.split import split
    from gluonts.ev import metrics
    from gluonts.model import QuantileForecast, evaluate_forecasts

    frame = make_sales(item_count=520, periods=50, seed=seed, rate=3 + 20 * seed)
    frame["units"] += 5  # GluonTS has one-sided coverages, whose difference excludes a tie at 0
    frame.loc[frame.sample(frac=0.03, random_state=seed).index, "units"] = np.nan
    job = make_job(tmp_path, frame, counts=False)
    summary = backtest(job, backtest={"windows": 1})
    actual = next(row for row in summary.scores if row["model"] == job["model"]["name"])
    forecast(job, origin="2024-03-24")

    start = pd.Period("2024-02-11")
    levels = [level / 10 for level in range(1, 10)]
    entries = [{"start": start, "target": rows.units.to_numpy()} for _, rows in frame.groupby("item")]
    forecasts = [
        QuantileForecast(rows[["mean", *LEVELS]].to_numpy().T, start + 43, ["mean", *map(str, levels)])
        for _, rows in read_output_table(job).groupby("item")
    ]
    gluonts_metrics = {
        "wql": metrics.MeanWeightedSumQuantileLoss(levels),
        "mase": metrics.MASE(),
        "mae": metrics.MAE(),
        "rmse": metrics.RMSE(),
        "smape": metrics.SMAPE(),
        "upper_coverage": metrics.Coverage(0.9),
        "lower_coverage": metrics.Coverage(0.1),
    }
    windows = split(entries, offset=-7)[1].generate_instances(7)
    table = evaluate_forecasts(forecasts, test_data=windows, metrics=list(gluonts_metrics.values()), seasonality=7)
    expected = dict(zip(gluonts_metrics, table.iloc[0], strict=True))
    expected["coverage"] = expected.pop("upper_coverage") - expected.pop("lower_coverage")
    assert summary.shards == 2
    assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-3)
