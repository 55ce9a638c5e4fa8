"""The current code on a working directory that commit 2d48026 wrote. See write_archive.py for its contents.

The job `trained` forecasts with a model from the registry. The job `nightly` applies a fit, which blends that model
with baselines and calibrates the result, and has totals, lead times and new items.
"""

import datetime as dt
import io
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from chronos_dist import InputError, embed, forecast, maintain, score
from chronos_dist.cli import main
from tests.support import LEVELS, compute_wql, parse_report_table, read_output_table

ARCHIVE_PATH = Path(__file__).with_name("release_2d48026.tar.gz")
RECORDED_SUMMARIES = json.loads(Path(__file__).with_name("release_2d48026.json").read_text())
OUTPUT_PATH = "demand"
FIRST_ORIGIN = dt.date(2024, 3, 10)
LAST_ORIGIN = dt.date(2024, 3, 17)
NEW_ORIGIN = dt.date(2024, 3, 20)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Extracts the archive to another path than the one it was written at. The paths in its jobs are relative."""
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_command(capsys):
    def run(*arguments):
        capsys.readouterr()
        assert main(list(arguments)) == 0
        return capsys.readouterr().out

    return run


def forecast_moved_job(job_name, origin):
    """A job is tied to its absolute input path, so its first forecast in a moved directory needs output.replace."""
    return forecast(f"{job_name}.yaml", origin=origin, output={"replace": True})


def read_sorted_table(table_name):
    rows = read_output_table(OUTPUT_PATH, table_name)
    return rows.sort_values([name for name in rows if name != "embedding"], ignore_index=True)


def read_partition(table_name, job_name, origin):
    rows = read_sorted_table(table_name)
    return rows[(rows.job == job_name) & (rows.origin == origin)].reset_index(drop=True)


def test_sql_reads_every_table_and_view(run_command):
    for name, expected in RECORDED_SUMMARIES.items():
        csv = run_command("sql", OUTPUT_PATH, f"select * from {name} order by all", "--format", "csv")
        rows = pd.read_csv(io.StringIO(csv))
        assert len(rows) == expected["row_count"] > 0, name
        assert list(rows.columns) == expected["columns"], name
        assert rows.select_dtypes("number").sum().to_dict() == pytest.approx(expected["sums"], rel=1e-9), name
        assert rows.iloc[-1][list(expected["last_row"])].astype(str).to_dict() == expected["last_row"], name


def test_models_list_shows_the_promoted_model(run_command):
    output = run_command("models", "list", OUTPUT_PATH)
    assert re.search(r"shop\W+1\W+production\W+2024-02-04\W+scratch", output), output


def test_moved_job_requires_output_replace():
    with pytest.raises(InputError, match=r"/srv/retail/sales\.parquet.*output\.replace"):
        forecast("nightly.yaml")


@pytest.mark.parametrize(
    ("job_name", "table_names"),
    [
        ("trained", ["forecasts", "skipped"]),
        ("nightly", ["forecasts", "skipped", "totals", "lead_times", "analogs"]),
    ],
)
def test_forecast_reproduces_the_stored_rows(job_name, table_names):
    stored_rows = {name: read_partition(name, job_name, LAST_ORIGIN) for name in table_names}
    summary = forecast_moved_job(job_name, LAST_ORIGIN)
    for name, expected in stored_rows.items():
        actual = read_partition(name, job_name, LAST_ORIGIN)
        assert set(actual.pop("run_id")) == {summary.run_id}, name
        pd.testing.assert_frame_equal(actual, expected.drop(columns="run_id"), rtol=1e-5, atol=1e-6, obj=name)


def test_embed_reproduces_the_stored_vectors():
    expected = read_partition("embeddings", "trained", LAST_ORIGIN)
    summary = embed("trained.yaml", origin=LAST_ORIGIN, output={"replace": True})
    actual = read_partition("embeddings", "trained", LAST_ORIGIN)
    assert set(actual.run_id) == {summary.run_id}
    assert actual.item.tolist() == expected.item.tolist()
    np.testing.assert_allclose(np.stack(actual.embedding), np.stack(expected.embedding), atol=1e-5)


def test_forecast_at_a_later_origin_keeps_the_stored_origins(run_command):
    table_names = ["forecasts", "skipped", "totals", "lead_times", "analogs", "top_sellers", "runs"]
    stored_rows = {name: read_sorted_table(name) for name in table_names}
    summary = forecast_moved_job("nightly", NEW_ORIGIN)
    for name, expected in stored_rows.items():
        rows = read_sorted_table(name)
        is_new = rows.run_id == summary.run_id
        assert set(rows.origin[is_new]) == {NEW_ORIGIN}, name
        pd.testing.assert_frame_equal(rows.loc[~is_new, expected.columns].reset_index(drop=True), expected, obj=name)
    query = "select job, origin, count(*) as row_count from latest_forecasts group by all order by job"
    assert run_command("sql", OUTPUT_PATH, query, "--format", "csv").splitlines() == [
        "job,origin,row_count",
        f"nightly,{NEW_ORIGIN},{23 * 7}",
        f"trained,{LAST_ORIGIN},{22 * 7}",
    ]


def test_score_and_report_cover_the_stored_forecasts(run_command):
    """The release scored its first origin on all 7 steps, and its last origin on the 3 that had sold by then."""
    stored_accuracy = read_partition("accuracy", "nightly", FIRST_ORIGIN)
    assert read_partition("accuracy", "nightly", LAST_ORIGIN).steps.item() == 3
    forecasts = read_partition("forecasts", "nightly", LAST_ORIGIN)
    rows = forecasts.merge(pd.read_parquet("sales.parquet"), on=["item", "date"])
    expected = {
        "wql": compute_wql(rows[LEVELS], rows.units),
        "mae": (rows.units - rows.p50).abs().mean(),
        "rmse": np.sqrt(((rows.units - rows["mean"]) ** 2).mean()),
        "bias": rows["mean"].sum() / rows.units.sum() - 1,
        "coverage": rows.units.between(rows.p10, rows.p90).mean(),
        "points": len(rows),
        "steps": 7,
    }

    forecast_moved_job("nightly", NEW_ORIGIN)
    score("nightly.yaml")
    accuracy = read_partition("accuracy", "nightly", LAST_ORIGIN).squeeze()
    assert accuracy[list(expected)].to_dict() == pytest.approx(expected)
    assert accuracy.forecast_run_id == forecasts.run_id[0]
    pd.testing.assert_frame_equal(read_partition("accuracy", "nightly", FIRST_ORIGIN), stored_accuracy)

    run_command("report", OUTPUT_PATH)
    page = Path(OUTPUT_PATH, "report.html").read_text()
    assert page.index("<h1>Job nightly</h1>") < page.index("<h1>Job trained</h1>")
    reported_losses = parse_report_table(page, "accuracy-1").set_index("Origin").WQL
    assert reported_losses[str(FIRST_ORIGIN)] == f"{stored_accuracy.wql.item():.3f}"
    assert reported_losses[str(LAST_ORIGIN)] == f"{expected['wql']:.3f}"
    backtest_losses = read_sorted_table("scores").groupby("model").wql.mean()
    leaderboard = parse_report_table(page, "leaderboard-1").set_index("Model")
    assert leaderboard.WQL.to_dict() == backtest_losses.map("{:.3f}".format).to_dict()


def test_maintain_preserves_every_row():
    table_names = [name for name in RECORDED_SUMMARIES if not name.startswith("latest_")]
    table_names += ["models/versions", "models/aliases"]
    stored_rows = {name: read_sorted_table(name) for name in table_names}
    result = maintain(OUTPUT_PATH, vacuum_hours=0, staging_hours=0)
    assert result.compacted > 0
    assert result.vacuumed > 0
    for name, expected in stored_rows.items():
        pd.testing.assert_frame_equal(read_sorted_table(name), expected, check_exact=True, obj=name)
    assert forecast_moved_job("nightly", NEW_ORIGIN).series_forecast == 23  # The fit and the model still load.
