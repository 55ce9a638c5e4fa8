import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels

from benchmarks.training import build_sklearn_kernel
from chronos_dist import InputError, check
from chronos_dist.commands.synth import write_synthetic_corpus
from chronos_dist.storage.location import Location
from chronos_dist.training import kernel_synth
from chronos_dist.training.corpus import Corpus, WindowSpec, save_array
from chronos_dist.training.sampler import WindowSampler


@given(st.integers(0, 10**6))
def test_composed_kernel_matches_scikit_learn(seed):
    composition = kernel_synth.sample_composition(np.random.default_rng(seed))
    expected = build_sklearn_kernel(composition)(np.linspace(0, 1, 1024)[::31, None])
    np.testing.assert_allclose(kernel_synth.compute_covariance(composition)[::31, ::31], expected, rtol=1e-6, atol=1e-9)


def test_sampled_series_have_the_kernel_covariance(monkeypatch):
    composition = [
        (kernel_synth.KERNEL_BANK.index(("rbf", 0.1)), True),
        (kernel_synth.KERNEL_BANK.index(("linear", 1.0)), False),
    ]
    monkeypatch.setattr(kernel_synth, kernel_synth.sample_composition.__name__, lambda _: composition)
    rng = np.random.default_rng(0)
    samples = np.stack([kernel_synth.sample_series(rng)[::100] for _ in range(500)])
    expected = (kernels.RBF(0.1) * kernels.DotProduct(1))(np.linspace(0, 1, 1024)[::100, None])
    assert np.abs(np.cov(samples.T) - expected).max() < 0.3


def test_synth_writes_a_valid_input_table_and_does_not_overwrite(tmp_path):
    write_synthetic_corpus(str(tmp_path), 5)
    report = check(input={"path": tmp_path, "keys": "series", "time": "date", "target": "value"})
    assert (report.series, report.rows, report.freq) == (5, 5120, "D")
    with pytest.raises(InputError, match="not empty"):
        write_synthetic_corpus(str(tmp_path), 5)


def create_corpus(directory, first_value, weight, uses_mixup=False):
    """Writes three series of 100 periods, whose values count up from `first_value`."""
    file = Location.parse(str(directory)) / f"{first_value}.npy"
    save_array(file, first_value + np.arange(300.0).reshape(3, 1, 100))
    return Corpus([file], [1], weight, uses_mixup)


def test_windows_are_contiguous_slices_sampled_by_corpus_weight(tmp_path):
    corpora = [create_corpus(tmp_path, 0, weight=1), create_corpus(tmp_path, 1000, weight=9)]
    sampler = WindowSampler(corpora, WindowSpec(20, 5), seed=0)
    windows = sampler.sample_block(3, 2000)[:, 0]
    assert (windows[:, 20] >= 1000).mean() == pytest.approx(0.9, abs=0.02)
    differences = np.diff(windows)
    assert set(differences[~np.isnan(differences)]) == {1}
    assert (np.nanmin(windows, axis=1) // 100 == np.nanmax(windows, axis=1) // 100).all()
    np.testing.assert_array_equal(sampler.sample_block(3, 2000)[:, 0], windows)


def test_mixup_returns_convex_combinations_of_mean_scaled_windows(tmp_path):
    corpora = [create_corpus(tmp_path, first_value, weight=1, uses_mixup=True) for first_value in (10**6, 10**4)]
    windows = WindowSampler(corpora, WindowSpec(8, 1), seed=0).sample_block(0, 600)
    np.testing.assert_allclose(windows.mean(axis=-1), 1)
    slopes = np.diff(windows[:, 0, :2])[:, 0]
    mixes_both_corpora = (slopes > 1.01e-6) & (slopes < 9.6e-5)
    # The terms are the probabilities of that for 1, 2 and 3 components.
    assert mixes_both_corpora.mean() == pytest.approx((0 + 1 / 2 + 3 / 4) / 3, abs=0.06)


def test_input_batch_contains_future_values_of_known_covariates_only():
    batch, actual = WindowSpec(4, 2, known_indices=(1,)).split_inputs_and_labels(np.arange(18.0).reshape(1, 3, 6))
    np.testing.assert_array_equal(batch.future, [[[np.nan] * 2, [10, 11], [np.nan] * 2]])
    assert actual.tolist() == [[[4, 5]]]
