import numpy as np
import pytest

from chronos_dist import InputError
from tests.support import COLUMNS, make_sales, prepare_model_inputs

ORIGIN = "2024-03-24"


@pytest.fixture
def frame():
    base_frame = make_sales(periods=120)
    promo = np.random.default_rng(1).random(len(base_frame)) < 0.3
    return base_frame.assign(
        units=base_frame.units + 40 * promo,
        promo=promo,
        offer=np.where(promo, "flyer", "none"),
        visits=3.0 * base_frame.index,
    )


def test_plan_is_read_from_future_rows_or_separate_table(frame):
    inline_plan = prepare_model_inputs(frame, ORIGIN, known="promo")
    separate_plan = prepare_model_inputs(
        frame[frame.date <= ORIGIN], known="promo", future=frame[frame.date > ORIGIN].drop(columns="units")
    )
    np.testing.assert_array_equal(inline_plan.future["i0"], [[np.nan] * 7, frame.promo[113:120]])
    np.testing.assert_array_equal(separate_plan.future["i0"], inline_plan.future["i0"])


def test_targets_and_past_covariates_after_origin_do_not_leak(frame):
    modified_frame = frame.copy()
    modified_frame.loc[frame.date > ORIGIN, ["units", "visits"]] = 1e6
    expected = prepare_model_inputs(frame, ORIGIN, known="offer", past="visits").assembled_shard.batch
    actual = prepare_model_inputs(modified_frame, ORIGIN, known="offer", past="visits").assembled_shard.batch
    np.testing.assert_array_equal(actual.past, expected.past)
    np.testing.assert_array_equal(actual.future, expected.future)


@pytest.mark.parametrize("column", ["promo", "offer"])
def test_chronos2_forecasts_planned_promotion(chronos2, frame, column):
    forecasts = chronos2.predict_df(frame, **COLUMNS, known=column, origin=ORIGIN, horizon=7)
    assert np.abs(forecasts["mean"].to_numpy() - frame.units[frame.date > ORIGIN]).max() < 15


def test_missing_plan_values_are_flagged(chronos2, frame):
    forecasts = chronos2.predict_df(frame.drop(index=117), **COLUMNS, known="promo", origin=ORIGIN, horizon=7)
    assert forecasts.groupby("item")["flags"].first().tolist() == ["plan_holes", "", ""]


def test_known_covariate_without_future_values_raises(frame):
    with pytest.raises(InputError, match="'promo' has no values after the origin"):
        prepare_model_inputs(frame, known="promo")


def test_covariate_missing_in_zero_filled_periods_raises(frame):
    with pytest.raises(InputError, match="would read any value as a sale"):
        prepare_model_inputs(frame[(frame.units > 7) | (frame.date >= ORIGIN)], ORIGIN, known="visits", gaps="zero")


def test_public_holidays_become_known_covariate():
    result = prepare_model_inputs(make_sales(), origin="2024-03-27", holidays="DE")
    assert result.future["i0"][1].tolist() == [0, 1, 0, 0, 1, 0, 0]  # Good Friday and Easter Monday


def test_model_without_covariate_support_raises(bolt, frame):
    with pytest.raises(InputError, match="can't use covariates, and the job gives promo"):
        bolt.predict_df(frame, **COLUMNS, known="promo", origin=ORIGIN, horizon=7)


@pytest.mark.parametrize("fixture_name", ["bolt", "chronos2"])
def test_multiple_targets_have_separate_rows(fixture_name, request, frame):
    layout = COLUMNS | {"target": ["units", "revenue"]}
    forecaster = request.getfixturevalue(fixture_name)
    forecasts = forecaster.predict_df(frame.assign(revenue=frame.units * 9.99), **layout, horizon=3)
    totals = forecasts.groupby("target")["mean"].sum()
    assert len(forecasts) == 18
    assert totals["revenue"] / totals["units"] == pytest.approx(9.99, rel=0.02)
