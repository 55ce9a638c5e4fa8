import numpy as np
import pandas as pd
import pytest

from chronos_dist import InputError
from tests.support import make_sales, prepare_model_inputs

ALIASES = [
    "5min",
    "h",
    "6h",
    "D",
    "2D",
    "B",
    "W-SUN",
    "W-WED",
    "2W-FRI",
    "MS",
    "ME",
    "QS-JAN",
    "QE-DEC",
    "YS-JAN",
    "YE-JUN",
]


@pytest.mark.parametrize("is_explicit", [False, True])
@pytest.mark.parametrize("freq", ALIASES)
def test_future_times_match_pandas_date_range(freq, is_explicit):
    frame = make_sales(periods=40, end="2024-02-29", freq=freq)
    result = prepare_model_inputs(frame.sample(frac=1, random_state=0), **({"freq": freq} if is_explicit else {}))
    expected = pd.date_range(frame.date.max(), periods=8, freq=freq)[1:]
    assert pd.to_datetime(result.forecast_times).tz_localize(None).tolist() == expected.tolist()
    np.testing.assert_array_equal(result.history["i0"], frame.units[:40])
    assert result.freq == freq


def test_month_end_after_leap_day_is_march_31():
    assert prepare_model_inputs(make_sales(periods=12, end="2024-02-29", freq="ME")).forecast_times[:2] == [
        "2024-03-31",
        "2024-04-30",
    ]


@pytest.mark.parametrize("end", ["2024-04-02", "2023-10-31"])
@pytest.mark.parametrize("freq", ["h", "D"])
def test_daylight_saving_transition_creates_no_gap_or_duplicate(freq, end):
    frame = make_sales(periods=100, end=pd.Timestamp(end, tz="Europe/Berlin"), freq=freq)
    result = prepare_model_inputs(frame)
    np.testing.assert_array_equal(result.history["i1"], frame.units[100:200])
    assert result.freq == freq


def test_local_midnights_stored_as_utc_require_timezone():
    frame = make_sales(end=pd.Timestamp("2024-04-10", tz="Europe/Berlin"))
    frame["date"] = frame.date.dt.tz_convert("UTC")
    with pytest.raises(InputError, match=r"input\.timezone"):
        prepare_model_inputs(frame)
    assert prepare_model_inputs(frame, timezone="Europe/Berlin").origin == "2024-04-10"


@pytest.mark.parametrize(
    "convert_dates",
    [
        lambda dates: dates.dt.date,
        lambda dates: dates.dt.strftime("%Y-%m-%d"),
        lambda dates: dates.dt.strftime("%Y-%m-%dT00:00:00Z"),
        lambda dates: dates.dt.strftime("%Y%m%d").astype(int),
        lambda dates: dates.astype("datetime64[ns]") + pd.Timedelta(hours=9),
    ],
)
def test_time_column_types_give_identical_series(convert_dates):
    frame = make_sales()
    result = prepare_model_inputs(frame.assign(date=convert_dates(frame.date)))
    assert result.origin == "2024-03-31"
    assert result.freq == "D"
    np.testing.assert_array_equal(result.history["i2"], frame.units[120:])


def test_short_series_uses_table_frequency():
    frame = make_sales()
    assert len(prepare_model_inputs(frame[(frame.item != "i0") | (frame.date > "2024-03-29")]).history["i0"]) == 2


@pytest.mark.parametrize(("aggregate", "expected"), [("sum", 9), ("mean", 3), ("last", 5)])
def test_invoice_lines_aggregate_per_period(aggregate, expected):
    days = make_sales(item_count=1, periods=30)
    lines = pd.concat(
        days.assign(date=days.date + pd.Timedelta(minutes=minute), units=units)
        for minute, units in ((541, 1), (1019, 5), (700, 3))
    )
    assert prepare_model_inputs(lines, freq="D", aggregate=aggregate).history["i0"].tolist() == [expected] * 30


def test_duplicate_rows_raise_with_example_key():
    frame = make_sales()
    with pytest.raises(InputError, match=r"item='i1' at 2024-02-02. Set input\.aggregate"):
        prepare_model_inputs(pd.concat([frame, frame.iloc[[61]]]))


def test_unknown_alias_raises():
    with pytest.raises(InputError, match="freq 'fortnight' is not supported"):
        prepare_model_inputs(make_sales(), freq="fortnight")
