"""The accuracy of totals, with Bolt-tiny."""

import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import load_public_job, read_table
from benchmarks.models import BOLT
from benchmarks.precision import compute_wql
from benchmarks.timing import print_header, print_row
from chronos_dist import backtest, forecast

# The number of backtest windows, and the levels.
HIERARCHIES = {"m5_store": (8, [["store_id"], ["store_id", "dept_id"]]), "walmart_weekly": (5, [["store"], ["dept"]])}
DECILES = [f"p{level}" for level in range(10, 100, 10)]


def evaluate_totals(data_directory: Path) -> None:
    print_header("M5's 28-day totals", "WQL", "coverage")
    for method, (wql, coverage) in compare_with_summed_quantiles(data_directory).items():
        print_row(method, wql, f"{coverage:.1%}")
    print_header("set", "level", "groups", "WQL", "coverage", "by window")
    for name in HIERARCHIES:
        for dimension, scores in score_hierarchy_levels(name, data_directory).groupby("dimension"):
            print_row(
                name,
                dimension.removeprefix("totals:"),
                f"{scores.series.max():,}",
                scores.wql.mean(),
                f"{scores.coverage.mean():.1%}",
                ", ".join(f"{coverage:.0%}" for coverage in scores.coverage),
            )


def compare_with_summed_quantiles(data_directory: Path) -> dict[str, tuple[float, float]]:
    """Returns the WQL and coverage of M5's 28-day totals, for summed daily quantiles and for the `totals` table."""
    sales = pd.read_parquet(data_directory / "m5_store.parquet", columns=["item_id", "ds", "y"])
    actual_totals = sales[pd.to_datetime(sales.ds) > "2016-03-27"].groupby("item_id").y.sum()
    with tempfile.TemporaryDirectory() as directory:
        settings = {"model": {"name": BOLT}, "origin": "2016-03-27", "totals": {}}
        forecast(load_public_job("m5_store", data_directory, directory, **settings))
        deciles_by_method = {
            "summed quantiles": read_table(directory, "forecasts").groupby("item_id")[DECILES].sum(),
            "totals": read_table(directory, "totals").set_index("item_id")[DECILES],
        }
    scores = {}
    for method, deciles in deciles_by_method.items():
        actuals = actual_totals[deciles.index]
        coverage = actuals.between(deciles.p10, deciles.p90).mean()
        scores[method] = (compute_wql(deciles.to_numpy(), actuals.to_numpy()), coverage)
    return scores


def score_hierarchy_levels(name: str, data_directory: Path) -> pd.DataFrame:
    """Returns the backtest's scores for each hierarchy level and window."""
    window_count, levels = HIERARCHIES[name]
    settings = {"model.name": BOLT, "totals.levels": levels, "backtest.windows": window_count, "backtest.models": BOLT}
    with tempfile.TemporaryDirectory() as directory:
        backtest(load_public_job(name, data_directory, directory, **settings))
        breakdowns = read_table(directory, "breakdowns").sort_values("origin")
    return breakdowns[breakdowns.dimension.str.startswith("totals:")]
