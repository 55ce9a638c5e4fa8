"""A 64-bit mixing function, used for key hashes and for counter-based random numbers."""

import numpy as np
from numpy.typing import NDArray

type Hashes = NDArray[np.uint64]


def mix_bits(words: Hashes) -> Hashes:
    """Applies the SplitMix64 finalizer, a bijection in which each input bit affects every output bit."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def draw_uniform(seed: int, ids: Hashes, sample_count: int, step_count: int) -> NDArray[np.float32]:
    """Returns uniform draws in [0, 1) as [series, sample, step]. Each depends only on its seed, id, sample and step."""
    series_states = mix_bits(ids ^ mix_bits(np.array([seed % 2**64], dtype=np.uint64)))
    sample_states = mix_bits(np.add(series_states[:, None], np.arange(sample_count, dtype=np.uint64)))
    words = mix_bits(np.add(sample_states[:, :, None], np.arange(step_count, dtype=np.uint64)))
    return (words >> np.uint64(40)).astype(np.float32) / np.float32(2**24)
