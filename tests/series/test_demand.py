import numpy as np

from chronos_dist.series.demand import classify_series


def classify_values(values):
    return classify_series(np.asarray(values, dtype=float)[None, None], "auto", "auto")


def test_product_returns_are_unsigned_and_regular_negatives_are_signed():
    rng = np.random.default_rng(0)
    sales_with_returns = rng.poisson(5, 300).astype(float)
    sales_with_returns[::40] = -3
    temperatures = 11 - 10 * np.cos(np.arange(512) / 58.1) + rng.normal(0, 2, 512)
    assert (temperatures < 0).mean() < 0.1
    assert not classify_values(sales_with_returns).is_signed.item()
    assert classify_values(temperatures).is_signed.item()
    assert classify_values(temperatures.round()).is_signed.item()
    assert classify_values(rng.normal(size=50)).is_signed.item()


def test_cancelled_bulk_order_is_an_outlier_and_small_spike_is_not():
    assert classify_values([3, 4, 80_000, 2, -80_000, 5]).has_outlier.item()
    assert not classify_values([0, 0, 1, 0, 30, 0]).has_outlier.item()
