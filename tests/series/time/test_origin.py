import numpy as np
import pandas as pd
import pytest

from chronos_dist import InputError
from tests.support import make_sales, prepare_model_inputs


def append_row(frame, date, units=1.0):
    return pd.concat([frame, pd.DataFrame({"item": ["i0"], "date": [pd.Timestamp(date)], "units": [units]})])


@pytest.mark.parametrize("row_date", ["2024-04-01", "2024-04-07", "2024-04-30", "2099-01-01"])
def test_misdated_trailing_row_is_skipped_and_reported(row_date):
    frame = make_sales(item_count=300)
    result = prepare_model_inputs(append_row(frame, row_date), gaps="zero")
    assert result.origin == "2024-03-31"
    assert row_date in result.notes
    np.testing.assert_array_equal(result.history["i0"], frame.units[:60])


@pytest.mark.parametrize("origin", ["latest", "per_series"])
def test_misdated_row_is_skipped_in_small_catalog(origin):
    assert prepare_model_inputs(append_row(make_sales(), "2099-01-01"), origin, gaps="zero").origin == "2024-03-31"


def test_incomplete_last_day_is_masked_not_zero_filled():
    frame = make_sales(item_count=100)
    result = prepare_model_inputs(frame[(frame.date < "2024-03-31") | (frame.item < "i4")], gaps="zero")
    assert result.origin == "2024-03-31"
    assert "half loaded" in result.notes
    assert all(np.isnan(history[-1]) for history in result.history.values())


def test_regularly_sparse_sunday_is_neither_masked_nor_skipped():
    frame = make_sales(item_count=300)
    result = prepare_model_inputs(frame[(frame.date.dt.day_of_week < 6) | frame.item.isin(["i0", "i1"])], gaps="zero")
    assert result.origin == "2024-03-31"
    assert result.notes == ""
    assert result.history["i7"][-1] == 0


def test_partial_last_week_is_skipped():
    result = prepare_model_inputs(make_sales(periods=72, end="2024-04-02"), freq="W-SUN", aggregate="sum")
    assert result.origin == "2024-03-31"
    assert "only partly cover" in result.notes


def test_plan_rows_without_target_do_not_change_origin():
    frame = make_sales()
    assert (
        prepare_model_inputs(frame.assign(units=frame.units.where(frame.date <= "2024-03-20"))).origin == "2024-03-20"
    )


def test_rows_after_origin_are_excluded_from_history():
    frame = make_sales()
    result = prepare_model_inputs(frame.assign(units=frame.units.where(frame.date <= "2024-03-10", 1e9)), "2024-03-10")
    np.testing.assert_array_equal(result.history["i0"], frame.units[:39])


@pytest.mark.parametrize("origin", ["2024-04-01", "2020-01-01"])
def test_origin_outside_data_range_raises(origin):
    with pytest.raises(InputError, match="run from 2024-02-01 to 2024-03-31"):
        prepare_model_inputs(make_sales(), origin)


def test_series_without_recent_sales_uses_catalog_origin():
    frame = make_sales(item_count=10)
    result = prepare_model_inputs(frame[(frame.item != "i0") | (frame.date <= "2024-03-24")], gaps="zero")
    assert result.history["i0"][-7:].tolist() == [0] * 7
    assert len(set(result.assembled_shard.origins)) == 1
