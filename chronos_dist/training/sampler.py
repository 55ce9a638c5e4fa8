"""Samples training windows from weighted corpora, in blocks that each supply several steps."""

from dataclasses import dataclass

import numpy as np

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Floats
from chronos_dist.series.filling import compute_observed_mean
from chronos_dist.training.corpus import Corpus, Histories, WindowSpec, load_array

FILES_PER_BLOCK = 4  # per corpus; this bounds the memory use
MAX_SAMPLING_ATTEMPTS = 200
MAX_MIXUP_COMPONENTS = 3
MIXUP_DIRICHLET_ALPHA = 1.5
MIN_MIXUP_LENGTH = 128
MAX_MIXUP_LENGTH = 2048


@dataclass(frozen=True)
class WindowSampler:
    corpora: list[Corpus]
    window_spec: WindowSpec
    seed: int

    def sample_block(self, block_index: int, window_count: int) -> Floats:
        """Samples shuffled [window, variate, context + horizon], deterministically in `seed` and `block_index`."""
        rng = np.random.default_rng([self.seed, block_index])
        corpus_files = [_load_random_files(corpus, rng) for corpus in self.corpora]
        mixup_pool = [files for corpus, files in zip(self.corpora, corpus_files, strict=True) if corpus.uses_mixup]
        weights = np.array([corpus.weight for corpus in self.corpora])
        corpus_counts = rng.multinomial(window_count, weights / weights.sum()).tolist()

        accepted = []
        for corpus, files, remaining_count in zip(self.corpora, corpus_files, corpus_counts, strict=True):
            for _ in range(MAX_SAMPLING_ATTEMPTS):
                if corpus.uses_mixup:
                    candidates = self._sample_mixup_windows(mixup_pool, remaining_count, rng)
                else:
                    candidates = self._sample_windows(files, remaining_count, rng)
                accepted.append(candidates[self.window_spec.is_trainable(candidates)])
                remaining_count -= len(accepted[-1])
                if remaining_count == 0:
                    break
        windows = np.concatenate(accepted)
        if len(windows) == 0:
            raise InputError("the training data are constant or masked throughout. Check input.target.")
        return windows[rng.permutation(window_count) % len(windows)]  # repeats windows if too few were accepted

    def _sample_windows(self, files: list[Histories], window_count: int, rng: np.random.Generator) -> Floats:
        file_counts = rng.multinomial(window_count, [1 / len(files)] * len(files)).tolist()
        parts = [
            histories.sample_windows(self.window_spec, count, rng)
            for histories, count in zip(files, file_counts, strict=True)
        ]
        return rng.permutation(np.concatenate(parts))

    def _sample_mixup_windows(self, pool: list[list[Histories]], window_count: int, rng: np.random.Generator) -> Floats:
        """Applies TSMixup: each result sums 1 to 3 mean-scaled windows with Dirichlet weights.

        The corpus of each component is sampled uniformly from `pool`.
        """
        corpus_counts = rng.multinomial(window_count * MAX_MIXUP_COMPONENTS, [1 / len(pool)] * len(pool)).tolist()
        components = np.concatenate(
            [self._sample_windows(files, count, rng) for files, count in zip(pool, corpus_counts, strict=True)]
        )
        components = rng.permutation(components).reshape(window_count, MAX_MIXUP_COMPONENTS, *components.shape[1:])

        lengths = rng.integers(MIN_MIXUP_LENGTH, MAX_MIXUP_LENGTH + 1, (window_count, 1, 1, 1))
        distance_from_end = np.arange(components.shape[-1])[::-1]
        components = np.where(distance_from_end < np.maximum(lengths, 2 * self.window_spec.horizon), components, np.nan)
        scales = compute_observed_mean(np.abs(components))[..., None]

        component_counts = rng.integers(1, MAX_MIXUP_COMPONENTS + 1, (window_count, 1))
        is_used = np.arange(MAX_MIXUP_COMPONENTS) < component_counts
        weights = rng.gamma(MIXUP_DIRICHLET_ALPHA, size=is_used.shape) * is_used
        weights /= weights.sum(axis=1, keepdims=True)
        weighted = components / np.where(scales > 0, scales, 1) * weights[..., None, None]
        return np.asarray(np.where(is_used[..., None, None], weighted, 0).sum(axis=1))


def _load_random_files(corpus: Corpus, rng: np.random.Generator) -> list[Histories]:
    """Samples files in proportion to their window counts, so that all windows of `corpus` are equally likely."""
    probabilities = np.divide(corpus.window_counts, sum(corpus.window_counts))
    file_indices = rng.choice(len(corpus.files), FILES_PER_BLOCK, p=probabilities)
    histories_by_index = {index: Histories(load_array(corpus.files[index])) for index in set(file_indices)}
    return [histories_by_index[index] for index in file_indices]
