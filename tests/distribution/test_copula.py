import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chronos_dist.distribution.copula import BIN_SCORES, PATH_COUNT, Copula, Marginals, compute_path_quantiles
from chronos_dist.distribution.dependence import Moments, fit_factor_covariances
from chronos_dist.series.hashing import mix_bits

STEP_COUNT = 6


def make_normal_marginals(series_count):
    return Marginals.from_quantiles(np.tile(BIN_SCORES, (series_count, STEP_COUNT, 1)))


def make_ids(values):
    return mix_bits(np.asarray(values, dtype=np.uint64))


def simulate_horizon_sums(series_covariance, group_covariance, series_count, group_count):
    """Returns [series, path]: sums of standard normals over all steps."""
    factor_covariances = np.array(
        [[1 - group_covariance, *[series_covariance] * (STEP_COUNT - 1)], [group_covariance] * STEP_COUNT]
    )
    factor_ids = [make_ids(range(series_count)), make_ids(np.arange(series_count) % group_count)]
    step_masks = np.ones((series_count, 1, STEP_COUNT), dtype=bool)
    return Copula(factor_covariances, 0).simulate_sums(make_normal_marginals(series_count), factor_ids, step_masks)[
        :, 0
    ]


@given(st.floats(0, 0.5), st.floats(0, 0.4))
def test_variance_of_normal_sums_matches_covariances(series_covariance, group_covariance):
    paths = simulate_horizon_sums(series_covariance, group_covariance, 400, 40)
    series_variance = STEP_COUNT + STEP_COUNT * (STEP_COUNT - 1) * (series_covariance + group_covariance)
    assert paths.var(axis=1).mean() == pytest.approx(series_variance, rel=0.06)
    group_paths = paths.reshape(10, 40, PATH_COUNT).sum(axis=0)
    group_variance = 10 * series_variance + 90 * STEP_COUNT**2 * group_covariance
    assert group_paths.var(axis=1).mean() == pytest.approx(group_variance, rel=0.08)


def test_paths_are_independent_of_batch_composition():
    large_batch_paths = simulate_horizon_sums(0.2, 0.1, 300, 7)
    small_batch_paths = simulate_horizon_sums(0.2, 0.1, 5, 7)
    np.testing.assert_allclose(large_batch_paths[:5], small_batch_paths, atol=1e-5)


def test_last_step_of_long_horizon_samples_correct_marginal():
    marginals = Marginals.from_quantiles(BIN_SCORES * np.arange(1024)[None, :, None])
    last_step_mask = np.arange(1024)[None, None] == 1023
    paths = Copula(np.eye(1, 1024), 0).simulate_sums(marginals, [make_ids([1])], last_step_mask)
    assert paths.std() == pytest.approx(1023, rel=0.1)


def test_factor_covariances_are_recovered_for_nested_levels():
    rng = np.random.default_rng(0)
    stores = np.arange(600) // 60
    departments = np.arange(600) // 10

    def sample_moments():
        persistent = 0.2**0.5 * rng.normal(size=(600, 1)) + 0.1**0.5 * rng.normal(size=(10, 1))[stores]
        series_noise = 0.55**0.5 * rng.normal(size=(600, STEP_COUNT))
        department_noise = 0.15**0.5 * rng.normal(size=(60, STEP_COUNT))[departments]
        errors = persistent + (series_noise + department_noise)
        return Moments.from_errors(errors, make_normal_marginals(600), [stores, departments])

    estimates = fit_factor_covariances([sample_moments() for _ in range(60)], 2, STEP_COUNT)
    np.testing.assert_allclose(estimates[:, [0, 3]], [[0.75, 0.2], [0.1, 0.1], [0.15, 0]], atol=0.025)


def test_path_quantiles_match_numpy_hazen_method():
    paths = np.random.default_rng(0).normal(size=(3, PATH_COUNT))
    levels = np.array([0.0001, 0.1, 0.5, 0.975])
    np.testing.assert_allclose(
        compute_path_quantiles(paths, levels), np.quantile(paths, levels, axis=1, method="hazen").T
    )
