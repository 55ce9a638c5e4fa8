"""Input that must mean the same on pandas 2 and pandas 3."""

import pandas as pd
import pyarrow as pa
import pytest

from chronos_dist import Forecaster, InputError
from chronos_dist.series.time.frequency import parse_alias
from chronos_dist.storage.sources.time_text import ISO_FORMAT, parse_times
from tests.support import COLUMNS, make_sales, prepare_model_inputs

pytestmark = pytest.mark.pandas_versions

MONTH_NAMES = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("legacy", "current"), [("Q", "QE"), ("Y", "YE"), ("A", "YE"), ("AS", "YS")])
def test_anchored_legacy_alias_equals_its_current_spelling(legacy, current):
    for month in MONTH_NAMES:
        for multiple in ("", "2"):
            expected = parse_alias(f"{multiple}{current}-{month}")
            assert parse_alias(f"{multiple}{legacy}-{month}") == expected
            assert parse_alias(f"{multiple}{legacy}-{month}".lower()) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("alias", "expected"),
    [
        *{"M": "MS", "Q": "QS-JAN", "Y": "YS-JAN", "A": "YS-JAN", "AS": "YS-JAN"}.items(),
        *{"m": "ME", "q": "QE-DEC", "y": "YE-DEC", "a": "YE-DEC", "me": "ME", "qs": "QS-JAN"}.items(),
        *{"H": "h", "15T": "15min", "15t": "15min", "15Min": "15min", "1H30T": "90min", "0.5H": "30min"}.items(),
        *{"d": "D", "b": "B", "w-fri": "W-FRI", "2Q-NOV": "2QE-NOV"}.items(),
    ],
)
def test_legacy_alias_keeps_its_meaning(alias, expected):
    assert parse_alias(alias)[0].alias == expected


@pytest.mark.parametrize("alias", ["ms", "S", "L", "Q-", "Q-XYZ", "M-JAN", "BQ-DEC", "0Q-DEC"])
def test_unsupported_alias_is_rejected(alias):
    with pytest.raises(InputError, match=f"freq '{alias}' is not supported"):
        parse_alias(alias)


@pytest.mark.parametrize(
    ("alias", "data_freq", "expected"),
    [
        ("Q-DEC", "QE-DEC", ["2024-03-31", "2024-06-30"]),
        ("Y-DEC", "YE-DEC", ["2024-12-31", "2025-12-31"]),
        ("A-JUN", "YE-JUN", ["2024-06-30", "2025-06-30"]),
        ("AS-JAN", "YS-JAN", ["2024-01-01", "2025-01-01"]),
    ],
)
def test_job_with_legacy_alias_forecasts_the_next_periods(alias, data_freq, expected):
    assert (
        prepare_model_inputs(make_sales(periods=12, end="2023-12-31", freq=data_freq), freq=alias).forecast_times[:2]
        == expected
    )


@pytest.mark.parametrize(
    ("valid", "mistyped", "time_format"),
    [
        ("2024-01-31", "3024-01-31", ISO_FORMAT),
        ("2024-01-31", "0224-01-31", ISO_FORMAT),
        ("20240131", "30240131", ISO_FORMAT),
        ("2024-01-31T00:00+01:00", "3024-01-31T00:00+01:00", ISO_FORMAT),
        ("31.01.2024", "31.01.3024", "%d.%m.%Y"),
        ("2262-04-11", "2262-04-12", ISO_FORMAT),
        ("1677-09-22", "1677-09-21", ISO_FORMAT),
    ],
)
def test_mistyped_year_is_reported(valid, mistyped, time_format):
    with pytest.raises(InputError) as error:
        parse_times(pa.chunked_array([[valid, mistyped]]), "date", time_format)
    assert f"column 'date' holds '{mistyped}', which is not a date" in str(error.value)


def test_mistyped_year_in_a_csv_file_is_reported(tmp_path):
    (path := tmp_path / "sales.csv").write_text(make_sales().to_csv(index=False) + "i0,3024-03-31,5\n")
    with pytest.raises(InputError, match="holds '3024-03-31', which is not a date"):
        prepare_model_inputs(path)


@pytest.mark.parametrize("time_dtype", ["datetime64[s]", "datetime64[us]", "datetime64[ns]"])
@pytest.mark.parametrize("key_dtype", [object, str, "string", "category"])
def test_predict_df_preserves_key_and_time_dtypes(key_dtype, time_dtype):
    frame = make_sales().astype({"item": key_dtype, "date": time_dtype})
    result = Forecaster("naive").predict_df(frame, **COLUMNS, horizon=1)
    expected = frame.groupby("item", observed=True).tail(1).reset_index(drop=True)
    expected["date"] = (expected.date + pd.DateOffset(days=1)).astype(time_dtype)
    pd.testing.assert_frame_equal(result[["item", "date"]], expected[["item", "date"]])
