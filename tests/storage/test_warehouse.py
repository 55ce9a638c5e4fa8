"""The compatibility of the output tables with other Delta readers, and the queries in docs/sql.md."""

import datetime as dt
import json
import re

import duckdb
import pandas as pd
import polars
import pytest
import sqlglot
from deltalake import DeltaTable

from chronos_dist import forecast, maintain
from chronos_dist.cli import DIALECTS, main
from tests.spark_sessions import open_spark_session
from tests.support import ROOT, make_job, read_output_table, write_parquet
from tests.totals.test_totals import LEAD_TIME_SETTINGS, make_shop_sales

TABLES = ("forecasts", "skipped", "totals", "lead_times", "runs")
QUERIES = re.findall(r"```sql\n(select.*?)```", (ROOT / "docs/sql.md").read_text(), re.DOTALL)
SALES = make_shop_sales(520, 40).assign(store="north", date=lambda frame: frame.date.dt.date)
STOCK = pd.DataFrame({"store": "north", "item": ["i7", "i15"], "on_hand": [10, 500], "on_order": [5, 0]})


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    frame = SALES.assign(units=SALES.units.where(SALES.item != "i3"))
    job = make_job(tmp_path_factory.mktemp("warehouse"), frame, keys=["store", "item"])
    job |= {"name": "it's nightly", "model": {"name": "naive"}, "totals": {"levels": ["dept"], **LEAD_TIME_SETTINGS}}
    forecast(job, origin="2024-03-20")
    maintain(job["output"]["path"])
    for _ in range(2):
        forecast(job, quantiles=[0.1, 0.5, 0.9, 0.975])
    return job["output"]["path"]


@pytest.fixture(
    scope="module",
    params=[pytest.param("sail", marks=pytest.mark.compat), pytest.param("classic", marks=pytest.mark.long)],
)
def session(request, tmp_path_factory):
    with open_spark_session(request.param, tmp_path_factory.mktemp("spark")) as session:
        yield session


def get_view_statements(output, dialect, capsys):
    assert main(["sql", output, "--views", dialect]) == 0
    return [statement for statement in capsys.readouterr().out.split(";") if statement.strip()]


def to_sorted_strings(frame):
    times = {name: frame[name].dt.tz_convert("UTC") for name in frame.select_dtypes("datetimetz")}
    return sorted(frame.assign(**times)[sorted(frame.columns)].astype(str).fillna("").to_numpy().tolist())


def assert_query_results(run_query, output):
    latest, reorder, comparison = (run_query(query) for query in QUERIES)
    assert (len(latest), latest.date.min().day) == (519 * 7, 1)
    quantity = read_output_table(output, "lead_times").query("item == 'i7'").sort_values("origin").quantity.iloc[-1]
    assert reorder[["item", "order_quantity"]].to_numpy().tolist() == [["i7", quantity - 15]]
    expected_units = SALES[
        SALES.date.between(dt.date(2024, 3, 21), dt.date(2024, 3, 27)) & (SALES.item != "i3")
    ].units.sum()
    assert comparison.sold.tolist() == [expected_units]
    assert run_query("select count(*) as n from latest_totals").n.item() == 519 + 3


@pytest.mark.compat
@pytest.mark.parametrize("session", ["sail"], indirect=True)
def test_delta_rs_polars_and_spark_read_same_rows(output, session):
    for name in TABLES:
        expected = to_sorted_strings(read_output_table(output, name))
        assert to_sorted_strings(polars.read_delta(f"{output}/{name}").to_arrow().to_pandas()) == expected
        assert (
            to_sorted_strings(session.read.format("delta").load(f"{output}/{name}").toArrow().to_pandas()) == expected
        )


def test_file_statistics_match_data_and_enable_pruning(output):
    table = DeltaTable(f"{output}/forecasts")
    pruned_dataset = table.to_pyarrow_dataset(file_pruning_predicate="date < '2024-03-25'")
    assert (len(pruned_dataset.files), len(table.file_uris())) == (1, 3)
    last_commit = sorted((ROOT / output / "forecasts/_delta_log").glob("*.json"))[-1]
    add_actions = [action["add"] for action in map(json.loads, last_commit.read_text().splitlines()) if "add" in action]
    assert len(add_actions) == 2
    for add_action in add_actions:
        rows = pd.read_parquet(f"{output}/forecasts/{add_action['path']}")
        stats = json.loads(add_action["stats"])
        assert stats["numRecords"] == len(rows)
        for name in ("item", "date", "step"):
            assert str(stats["minValues"][name]) == str(rows[name].min())
            assert str(stats["maxValues"][name]) == str(rows[name].max())


def test_documented_queries_run_on_duckdb(output, capsys):
    frames = {name: read_output_table(output, name) for name in TABLES} | {"sales": SALES, "stock": STOCK}
    with duckdb.connect() as connection:
        for name, rows in frames.items():
            connection.register(name, rows)
        for statement in get_view_statements(output, "duckdb", capsys):
            connection.execute(statement)
        assert_query_results(lambda query: connection.sql(query).df(), output)


def test_documented_queries_run_on_spark(output, session, capsys, tmp_path):
    """Classic Spark cannot read Delta without the delta-spark jars, so it reads Parquet copies."""
    parquet_tables = {"sales": SALES, "stock": STOCK}
    for name in TABLES[:-1]:
        if session.kind == "sail":
            session.sql(f"create table {name} using delta location '{output}/{name}'")
        else:
            parquet_tables[name] = read_output_table(output, name)
    for name, rows in parquet_tables.items():
        write_parquet(rows, tmp_path / name / "rows.parquet")
        session.sql(f"create table {name} using parquet location '{tmp_path / name}/'")
    for statement in get_view_statements(output, "spark", capsys):
        session.sql(statement)
    assert_query_results(lambda query: session.sql(query).toPandas(), output)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_documented_queries_parse_in_every_dialect(output, dialect, capsys):
    parsed = [
        sqlglot.parse_one(statement, dialect) for statement in (*get_view_statements(output, dialect, capsys), *QUERIES)
    ]
    assert [expression.key for expression in parsed] == ["create"] * 4 + ["select"] * 3


def test_schema_option_rejects_non_identifier(output):
    assert main(["sql", output, "--views", "trino", "--schema", "x; drop table y"]) == 2
