from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chronos_dist import InputError
from tests.support import make_sales, prepare_model_inputs


@given(st.integers(0, 10**6), st.sampled_from(["zero", "missing"]), st.integers(5, 70))
def test_sparse_shuffled_rows_match_pandas_resampling(seed, gaps, context):
    frame = make_sales(item_count=6, seed=seed)
    sparse_frame = pd.concat([frame[frame.date < "2024-03-31"].sample(frac=0.6, random_state=seed), frame[59::60]])
    result = prepare_model_inputs(sparse_frame, gaps=gaps, context=context)
    for item, rows in sparse_frame.groupby("item"):
        resampled = rows.set_index("date").units.sort_index().asfreq("D", fill_value=0 if gaps == "zero" else None)
        expected = resampled.iloc[-context:]
        np.testing.assert_array_equal(result.history[item], expected[expected.first_valid_index() :])


def test_similar_and_null_keys_remain_distinct():
    keys = [("007", "x"), ("7", "x"), ("a_b", "c"), ("a", "b_c"), (None, "x"), ("", "x"), ("A", "b_c")]
    frame = pd.concat(
        make_sales(item_count=1).assign(item=item, shop=shop, units=i) for i, (item, shop) in enumerate(keys)
    )
    histories = prepare_model_inputs(frame, keys=["item", "shop"]).history
    assert {key: history[0] for key, history in histories.items()} == {key: i for i, key in enumerate(keys)}


@pytest.mark.parametrize("data_type", [pa.int8(), pa.uint64(), pa.float32(), pa.decimal128(12, 2)])
def test_numeric_target_types_are_read_exactly(data_type):
    frame = make_sales(item_count=1)
    units = pa.array(map(Decimal, frame.units)).cast(data_type)
    np.testing.assert_array_equal(
        prepare_model_inputs(pa.table(frame).set_column(2, "units", units)).history["i0"], frame.units
    )


def test_null_target_is_masked_when_gaps_are_zero():
    frame = make_sales(item_count=1)
    frame.loc[50, "units"] = None
    history = prepare_model_inputs(frame.drop(index=40), gaps="zero").history["i0"]
    assert np.isnan(history[50])
    assert history[40] == 0


def test_many_missing_rows_raise_when_gaps_is_unset():
    with pytest.raises(InputError, match=r"have no row, such as item='i\d' at 2024-.*input\.gaps") as error_info:
        prepare_model_inputs(make_sales().sample(frac=0.8, random_state=0))
    assert "per_series" not in str(error_info.value)


def test_different_end_dates_suggest_per_series_origin():
    frame = make_sales(item_count=10)
    frame = frame[(frame.item > "i2") | (frame.date < "2024-03-01")]
    with pytest.raises(InputError, match="origin: per_series"):
        prepare_model_inputs(frame)
    result = prepare_model_inputs(frame, "per_series")
    assert len(result.history["i0"]) == 29
    assert len(result.history["i9"]) == 60
    assert result.skipped == {}


def test_mostly_missing_series_is_skipped_when_gaps_is_unset():
    frame = make_sales(item_count=30)
    result = prepare_model_inputs(frame[(frame.item != "i0") | (frame.date.dt.day % 3 == 1)])
    assert list(result.skipped) == ["i0"]
    assert "input.gaps" in result.skipped["i0"]


def test_sale_before_context_gives_full_length_history():
    frame = make_sales(periods=900)
    history = prepare_model_inputs(frame[(frame.item != "i0") | frame.index.isin([3, 898])], gaps="zero").history["i0"]
    assert len(history) == 512
    assert np.count_nonzero(history) == 1


def test_inactive_series_is_stale_unless_out_of_stock_or_zero_filled():
    frame = make_sales(item_count=10).assign(available=True)
    is_inactive = (frame.item == "i0") & (frame.date > "2024-03-20")
    assert "stale" in prepare_model_inputs(frame[~is_inactive], gaps="missing").skipped["i0"]
    assert not prepare_model_inputs(frame[~is_inactive], gaps="missing", stale_after=12).skipped
    assert not prepare_model_inputs(frame[~is_inactive], gaps="zero").skipped
    result = prepare_model_inputs(frame.assign(available=~is_inactive), in_stock="available")
    assert not result.skipped
    assert np.isnan(result.history["i0"][-11:]).all()


def test_every_series_with_rows_up_to_origin_is_forecast_or_skipped():
    frame = make_sales(item_count=4)
    frame.loc[frame.item == "i1", "units"] = None
    result = prepare_model_inputs(frame[(frame.item != "i2") | (frame.date > "2024-03-25")], "2024-03-25")
    assert set(result.history) == {"i0", "i3"}
    assert result.skipped == {"i1": "no values in the context window"}


def test_first_sale_start_drops_leading_zeros():
    frame = make_sales()
    frame.loc[((frame.item == "i0") & (frame.date < "2024-03-22")) | (frame.item == "i1"), "units"] = 0
    result = prepare_model_inputs(frame, start="first_sale")
    assert len(result.history["i0"]) == 10
    assert "never sold" in result.skipped["i1"]


def test_closed_weekdays_are_masked_in_history_and_flagged_in_horizon():
    result = prepare_model_inputs(make_sales(), open=["Monday", "tue", "wed", "thu", "fri", "sat"])
    assert np.flatnonzero(np.isnan(result.history["i0"][::-1])).tolist() == list(range(0, 60, 7))
    assert result.assembled_shard.is_closed[0].tolist() == [False] * 6 + [True]


def test_where_filters_on_otherwise_unused_columns():
    frame = make_sales()
    frame["country"] = np.where(frame.item == "i1", "DE", "O'Neill")
    assert list(prepare_model_inputs(frame, where="country = 'DE'").history) == ["i1"]
    assert set(prepare_model_inputs(frame, where="country = 'O''Neill'").history) == {"i0", "i2"}


@pytest.mark.parametrize("where", ["nation = 1", "true; drop table x", "sum(units) > 1", "item = 'none'"])
def test_invalid_where_error_names_the_setting(where):
    with pytest.raises(InputError, match=r"input\.where"):
        prepare_model_inputs(make_sales(), where=where)
