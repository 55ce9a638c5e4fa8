"""Launch dates, end dates and predecessors, from the item table and from future rows."""

import pandas as pd
import pytest

from chronos_dist import InputError, forecast
from tests.new_items.support import ITEM_TABLE_COLUMNS, make_new_items_job, make_series, offset_date, read_means
from tests.support import make_launch_catalog, read_output_table, write_parquet


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_float_predecessor_column_matches_an_integer_key(file_format, tmp_path):
    job = make_new_items_job(tmp_path, frame=make_series(4006381333931, 200, 7.0))
    items = pd.DataFrame({"item": [1, 2], "launch": offset_date(1), "end": None, "replaces": [4006381333931, None]})
    path = tmp_path / f"items.{file_format}"
    getattr(items, f"to_{file_format}")(path, index=False)
    forecast(job, new_items={"items": {"path": path, **ITEM_TABLE_COLUMNS}})
    assert set(read_means(job).loc[1]) == {7}


def test_forecasts_and_totals_exclude_periods_after_the_end_date(tmp_path):
    items = [
        {"item": "toys0", "end": offset_date(5)},
        {"item": "two days", "dept": "toys", "launch": offset_date(2), "end": offset_date(3)},
    ]
    job = make_new_items_job(tmp_path, items) | {"totals": {"levels": [["dept"]]}, "model": {"name": "naive"}}
    forecast(job)
    means = read_means(job)
    assert (means.loc["two days"] > 0).tolist() == [False, True, True] + [False] * 11
    assert means.loc["toys0", 6:].sum() == 0
    assert means.loc["tools0", 6:].sum() > 0
    totals = read_output_table(job, "totals").query("level == 'dept'").set_index("dept")["mean"]
    assert totals["toys"] == pytest.approx(means[~means.index.str.startswith("tools")].to_numpy().sum())


@pytest.mark.parametrize("setting", ["input.future", "input.path"])
def test_first_future_row_is_the_launch_date(setting, tmp_path):
    future_rows = pd.DataFrame({"item": "toy", "dept": "toys", "date": pd.date_range(offset_date(3), offset_date(14))})
    if setting == "input.future":
        job = make_new_items_job(tmp_path, future=str(write_parquet(future_rows, tmp_path / "plan.parquet")))
    else:
        job = make_new_items_job(tmp_path, frame=pd.concat([make_launch_catalog(), future_rows]))
    forecast(job)
    assert read_means(job).loc["toy", [2, 3]].tolist() == [0, pytest.approx(28, rel=0.1)]


def test_zeros_before_the_launch_date_are_not_history(tmp_path):
    frame = pd.concat([make_launch_catalog(), make_series("tomorrow", 300, 0.0), make_series("later", 300, 0.0)])
    items = [{"item": "tomorrow", "launch": offset_date(1)}, {"item": "later", "launch": offset_date(99)}]
    job = make_new_items_job(tmp_path, items, frame)
    forecast(job)
    assert read_means(job).loc["tomorrow", 1] > 25
    skipped = read_output_table(job, "skipped")
    assert skipped[["item", "reason"]].to_numpy().tolist() == [["later", "not launched yet: see the item table"]]


def test_where_filters_the_item_table(tmp_path):
    items = [{"item": name, "dept": f"{name}s", "launch": offset_date(1)} for name in ("toy", "tool")]
    job = make_new_items_job(tmp_path, items, where="dept = 'toys'")
    forecast(job)
    assert {"toy", "tool"} & set(read_means(job).index) == {"toy"}

    job = make_new_items_job(tmp_path / "other", items, where="units >= 0")
    with pytest.raises(InputError, match=r"can't pick this job's series.*new_items\.where"):
        forecast(job)
    assert forecast(job, **{"new_items.where": "1 = 1"}).series == 44


def test_item_table_exported_from_a_spreadsheet_equals_the_parquet_table(tmp_path):
    launch = offset_date(14)
    items = [
        {"item": "toy", "dept": "toys", "launch": launch},
        {"item": "successor", "launch": launch, "replaces": "tools3"},
    ]
    job = make_new_items_job(tmp_path, items)
    forecast(job)
    expected = read_means(job)
    lines = [
        "\ufeffItems",
        "item;dept;launch;end;replaces",
        f"toy; Toys;{launch:%d.%m.%Y};31.12.9999; ",
        "toys0;;;;",
        f"successor;;{launch:%d.%m.%Y};; tools3",
    ]
    path = tmp_path / "items.csv"
    path.write_text("\r\n".join(lines))
    forecast(job, **{"new_items.items.path": path})
    pd.testing.assert_frame_equal(read_means(job), expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "lists item='twice' twice"),
        ({"new_items.items.launch": "lunch"}, "no column 'lunch'. Did you mean 'launch'"),
        ({"new_items.items.launch": "dept"}, r"'toys', which is not a date.* new_items\.items\.time_format"),
        ({"new_items.items.predecessor": {"itme": "replaces"}}, "'itme' is not a key"),
        ({"new_items.match": "colour"}, r"no column 'colour' \(new_items.match\)"),
        ({"new_items.method": "lat-pfn"}, "needs a model"),
        ({"new_items.model": "naive"}, "not a LaT-PFN"),
        ({"new_items.items.lunch": "launch"}, "Did you mean 'new_items.items.launch'"),
        ({"new_items.items": "items.csv"}, "is a section.*such as new_items.items.path"),
        ({"origin": "per_series"}, "one origin"),
    ],
)
def test_invalid_settings_are_rejected_before_any_output_is_written(overrides, message, tmp_path):
    job = make_new_items_job(tmp_path, [{"item": "twice", "dept": "toys", "launch": offset_date(1)}] * 2)
    with pytest.raises(InputError, match=message):
        forecast(job, **overrides)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("toy,toys,01/02/2024,,", r"as in new_items\.items\.time_format"),
        ("toy,toys,from input.csv,,", r"holds 'from input\.csv'.*set new_items\.items\.time_format"),
        ("caf\xe9,toys,2024-01-01,,", r"set new_items\.items\.encoding"),
    ],
)
def test_item_table_parse_errors_name_the_item_table_settings(line, message, tmp_path):
    path = tmp_path / "items.csv"
    path.write_text(f"item,dept,launch,end,replaces\n{line}\n", "cp1252")
    job = make_new_items_job(tmp_path, new_items={"items": {"path": str(path), **ITEM_TABLE_COLUMNS}})
    with pytest.raises(InputError, match=message):
        forecast(job)
