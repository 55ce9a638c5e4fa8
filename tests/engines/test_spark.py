"""Classic Spark, and Spark Connect with the JVM or Sail as its server."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

from chronos_dist import InputError, backtest, forecast, spark
from tests.operations.support import BIN_DIRECTORY, write_job_file
from tests.spark_sessions import open_spark_session
from tests.support import (
    BOLT,
    COLUMNS,
    LEVELS,
    ROOT,
    assert_count_forecasts_match,
    make_job,
    make_sales,
    read_output_table,
)

ARGUMENTS = {**COLUMNS, "horizon": 7, "model": {"name": BOLT, "precision": "float32"}}


@pytest.fixture(
    scope="module",
    params=["classic", pytest.param("sail", marks=pytest.mark.compat), pytest.param("connect", marks=pytest.mark.long)],
)
def session(request, tmp_path_factory):
    with open_spark_session(request.param, tmp_path_factory.mktemp("spark")) as session:
        yield session


def assert_same_rows(actual, expected):
    actual = actual.sort_values(["item", "step"], ignore_index=True)
    expected = expected.sort_values(["item", "step"], ignore_index=True)
    exact_columns = [name for name in actual if name not in ("mean", *LEVELS, "run_id")]
    pd.testing.assert_frame_equal(actual[exact_columns], expected[exact_columns], check_dtype=False)
    assert_count_forecasts_match(actual, expected)


def test_forecast_matches_the_local_engine(session, tmp_path):
    job = make_job(tmp_path, make_sales(item_count=1100)) | {"totals": {"levels": [[]]}}
    assert forecast(job).engine == "local"
    expected_rows = read_output_table(job)
    expected_total = read_output_table(job, "totals").query("level == 'all'")
    summary = forecast(job, engine={"kind": "spark"})
    assert (summary.engine, summary.shards) == ("spark", 4)
    assert summary.model_loads <= 2
    assert_same_rows(read_output_table(job), expected_rows)
    assert len(expected_total) == 1
    np.testing.assert_allclose(
        read_output_table(job, "totals").query("level == 'all'")[LEVELS], expected_total[LEVELS], rtol=1e-3
    )


def test_backtest_matches_the_local_engine(session, tmp_path):
    job = make_job(tmp_path, make_sales(item_count=600)) | {"model": {"name": "naive", "calibrate": True}}
    losses = {}
    for engine in ("spark", "local"):
        summary = backtest(job, engine={"kind": engine}, backtest={"windows": 1})
        assert summary.engine == engine
        losses[engine] = {row["model"]: row["wql"] for row in summary.scores}
    assert "naive" in losses["local"]
    assert losses["spark"] == pytest.approx(losses["local"])


def test_dataframe_api_matches_the_job(session, tmp_path):
    frame = make_sales(item_count=40)
    frame["date"] = frame.date.dt.date
    frame.loc[frame.item == "i3", "units"] = None
    future = make_sales(item_count=40, periods=7, end="2024-04-07").eval("trading = units > 5").drop(columns="units")
    future.to_parquet(tmp_path / "plan.parquet")
    job = make_job(tmp_path, frame, open="trading", future=str(tmp_path / "plan.parquet"))
    forecast(job)
    forecasts, skipped = spark.forecast(
        session.read.parquet(job["input"]["path"]),
        future=session.createDataFrame(future),
        open="trading",
        return_skipped=True,
        **ARGUMENTS,
    )
    assert_same_rows(forecasts.toArrow().to_pandas(), read_output_table(job))
    assert [row.item for row in skipped.collect()] == ["i3"]


def test_hourly_timestamps_keep_their_timezone_offset(session):
    frame = make_sales(freq="h")
    frame["date"] = frame.date.dt.tz_localize("UTC")
    forecasts = spark.forecast(session.createDataFrame(frame), **ARGUMENTS | {"model": "naive"}).toArrow().to_pandas()
    assert forecasts.date.min() == frame.date.max() + pd.Timedelta(hours=1)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda frame: frame.rename(columns={"units": "unit"}), "^the frame has no column 'units'"),
        (lambda frame: frame.assign(date="soon"), "^column 'date' holds 'soon'"),
        (lambda frame: pd.concat([frame, frame]), "^the input has several rows"),
    ],
)
def test_invalid_input_is_rejected_eagerly(session, corrupt, message):
    with pytest.raises(InputError, match=message):
        spark.forecast(session.createDataFrame(corrupt(make_sales())), **ARGUMENTS)


def test_dataframe_api_reads_and_writes_delta_tables(session, tmp_path):
    if session.kind != "sail" and not os.environ.get("TEST_DELTA_SPARK"):
        pytest.skip("set TEST_DELTA_SPARK to delta-spark's Maven coordinates")
    write_deltalake(tmp_path / "sales", make_sales().assign(date=lambda frame: frame.date.dt.date))
    job = make_job(tmp_path, path=str(tmp_path / "sales"))
    forecast(job)
    spark_frame = session.read.format("delta").load(str(tmp_path / "sales"))
    spark.forecast(spark_frame, **ARGUMENTS).write.format("delta").save(str(tmp_path / "spark_output/forecasts"))
    assert_same_rows(read_output_table(tmp_path / "spark_output"), read_output_table(job))


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["spark-submit", "python"])
def test_job_script_runs_on_spark(tmp_path, launcher):
    if not shutil.which("java"):
        pytest.skip("requires Java")
    job = make_job(tmp_path, make_sales())
    script = [ROOT / "jobs/forecast.py", write_job_file(tmp_path, job)]
    # A session that another test has open would leak through its SPARK variables.
    environment = {name: value for name, value in os.environ.items() if "SPARK" not in name}
    if launcher == "spark-submit":
        command = [BIN_DIRECTORY / "spark-submit", "--master", "local[2]", "--conf", "spark.ui.enabled=false", *script]
        environment |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    else:
        command = [sys.executable, *script, "engine.kind=spark"]
    subprocess.run(command, env=environment, check=True, timeout=300)
    assert read_output_table(job, "runs").engine.item() == "spark"
