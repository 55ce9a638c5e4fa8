import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chronos_dist.models.baselines.analogs import AnalogBaseline
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch


def forecast_series(history, analogs, horizon):
    batch = Batch(
        np.array([[history]], dtype=float), np.zeros(1, dtype=np.uint64), examples=np.array([analogs], dtype=float)
    )
    return AnalogBaseline().forecast(batch, horizon, Sampling())


def test_analog_growth_applies_only_at_a_similar_level():
    assert forecast_series([5], [[5, 500]], 1).means[0, 0, 0, 0] == pytest.approx(500)
    assert 15_000 < forecast_series([20_000], [[5, 500]], 1).means[0, 0, 0, 0] < 25_000


def test_single_zero_observation_is_shrunk_toward_the_predecessor_level():
    assert forecast_series([np.nan] * 27 + [0], [[8] * 29], 1).means[0, 0, 0, 0] == pytest.approx(7, abs=0.2)


@given(st.integers(0, 2**32), st.sampled_from([1e-6, 3.0, 1e9]))
def test_forecast_is_scale_equivariant(seed, scale):
    values = np.random.default_rng(seed).poisson(0.7, (9, 10)).astype(float)
    unscaled = forecast_series(values[0, :3], values[1:], 7)
    scaled = forecast_series(scale * values[0, :3], scale * values[1:], 7)
    np.testing.assert_allclose(scaled.values / scale, unscaled.values, atol=1e-9)
    assert (np.diff(unscaled.values) >= 0).all()
