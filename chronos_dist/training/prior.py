"""LaT-PFN's synthetic prior: episodes of related retail series, with counts, stockouts and launches."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from chronos_dist.series.batch import Bools, Floats, Ints

CLUSTER_COUNT = 3
HELD_OUT_RATIO = 1 / 3  # held-out series per example
HARMONICS = np.arange(1, 4)
# The lengths of a week, a month and a year (columns), for daily, weekly and monthly data (rows).
SEASON_LENGTHS = np.array([[7, 30.4, 365.25], [np.inf, 4.35, 52.2], [np.inf, np.inf, 12]])
FREQUENCY_PROBABILITIES = (0.7, 0.2, 0.1)  # daily, weekly, monthly
COUNT_PROBABILITY = 0.75
LAUNCH_PROBABILITY = 0.75


@dataclass(frozen=True)
class Prior:
    context_length: int
    horizon: int
    series_per_episode: int  # per episode
    seed: int

    def sample_block(self, block_index: int, episode_count: int) -> Floats:
        """Samples [episode, series, period + step + prior parameter], deterministically in `seed` and `block_index`."""
        rng = np.random.default_rng([self.seed, block_index])
        sampler = ParameterSampler(rng, episode_count, self.series_per_episode)
        periods = np.arange(1 - self.context_length, self.horizon + 1)  # 0 is the origin
        time = periods / self.horizon

        log_level = sampler.sample_hierarchical(0.5, 1.4, 1.4)
        slope = sampler.sample_hierarchical(0, 0.15, 0.15)
        growth_rate = sampler.sample_hierarchical(0, 0.15, 0.15)
        trend = np.maximum(1 + slope * time, 0.05) * np.exp(log_level + growth_rate * time)

        is_launch = sampler.sample_bernoulli(LAUNCH_PROBABILITY)
        history_length = np.floor((self.context_length + 1) * sampler.sample_uniform(0, 1) ** 2.5)
        age = periods - 1 + np.where(is_launch, history_length, np.inf)
        launch_effect = sampler.sample_hierarchical(0, 0.5, 0.5)  # positive for an initial peak, negative for a ramp-up
        decay_periods = self.horizon * sampler.sample_uniform(0.05, 1)
        launch_curve = np.exp(launch_effect * np.exp(-np.maximum(age, 0) / decay_periods))

        random_walk = np.cumsum(rng.standard_normal(trend.shape), axis=-1)
        log_drift = random_walk * sampler.sample_uniform(0, 0.7) / self.horizon**0.5
        drift = np.exp(log_drift - log_drift[..., [self.context_length - 1]])  # 1 at the origin
        weibull_shape = np.exp(sampler.sample_hierarchical(1.2, 0.6, 0.3)).clip(0.8, 30)
        noise = rng.weibull(weibull_shape, trend.shape) / special.gamma(1 + 1 / weibull_shape)  # has mean 1
        demand = trend * launch_curve * _sample_seasonality(sampler, periods) * drift * noise

        sales = _sample_sales(sampler, demand, age)
        return np.concatenate([sales, log_level, slope, growth_rate, launch_effect * is_launch], axis=-1)


class ParameterSampler:
    """Samples the parameters of a block of episodes, in which each series belongs to a random cluster."""

    def __init__(self, rng: np.random.Generator, episode_count: int, series_count: int) -> None:
        self.rng = rng
        self.episode_count = episode_count
        self.series_shape = (episode_count, series_count, 1)
        self._cluster_indices = rng.integers(CLUSTER_COUNT, size=self.series_shape)

    def sample_uniform(self, low: float, high: float) -> Floats:
        """Returns one value per episode, as [episode, 1, 1]."""
        return self.rng.uniform(low, high, (self.episode_count, 1, 1))

    def sample_bernoulli(self, probability: float) -> Bools:
        """Returns one flag per episode, as [episode, 1, 1]."""
        return self.sample_uniform(0, 1) < probability

    def sample_hierarchical(self, mean: float, episode_std: float, max_series_std: float) -> Floats:
        """Returns `mean` plus normal episode, cluster and series effects, as [episode, series, 1]."""
        cluster_effects = self.rng.standard_normal((self.episode_count, CLUSTER_COUNT, 1))
        cluster_effect = np.take_along_axis(cluster_effects, self._cluster_indices, axis=1)
        series_std = self.sample_uniform(0, max_series_std)
        series_effect = self.rng.standard_normal(self.series_shape)
        episode_effect = self.rng.standard_normal((self.episode_count, 1, 1))
        deviation = series_std * (0.6 * cluster_effect + 0.8 * series_effect)
        return np.asarray(mean + episode_std * episode_effect + deviation)


def _sample_seasonality(sampler: ParameterSampler, periods: Ints) -> Floats:
    """Returns multiplicative seasonal factors, as [episode, series, period]."""
    rng = sampler.rng
    frequency_indices = rng.choice(len(SEASON_LENGTHS), sampler.episode_count, p=FREQUENCY_PROBABILITIES)
    season_lengths = SEASON_LENGTHS[frequency_indices][..., None, None]
    phases = rng.random((sampler.episode_count, 3, len(HARMONICS), 1))  # [episode, season, harmonic, 1]
    season_strengths = rng.exponential(0.15, (sampler.episode_count, 3, 1, 1))
    amplitudes = season_strengths * rng.random(phases.shape) * 2 / HARMONICS[:, None]
    angles = 2 * np.pi * (periods * HARMONICS[:, None] / season_lengths + phases)
    log_factors = (amplitudes * np.sin(angles)).sum(axis=(1, 2))
    scaled_log_factors: Floats = sampler.sample_hierarchical(1, 0, 0.4) * log_factors[:, None]
    return np.exp(scaled_log_factors)


def _sample_sales(sampler: ParameterSampler, demand: Floats, age: Floats) -> Floats:
    """Applies Poisson sampling, stockouts and missing values to `demand`. Periods of negative `age` become NaN."""
    is_count = sampler.sample_bernoulli(COUNT_PROBABILITY)
    sales = np.where(is_count, sampler.rng.poisson(demand.clip(max=1e6)), demand)
    sales = sales * _sample_availability(sampler, demand.shape[-1])
    starts_with_sale = is_count & sampler.sample_bernoulli(0.7)
    sales = np.where((age == 0) & starts_with_sale, np.maximum(sales, 1), sales)
    uniforms = sampler.rng.random(sales.shape)
    missing_rate = np.where(sampler.sample_bernoulli(0.1), 0.2, 0.0)
    sales[(age < 0) | (uniforms < missing_rate)] = np.nan
    return sales


def _sample_availability(sampler: ParameterSampler, period_count: int) -> Floats:
    """Returns 0 during a stockout and 1 elsewhere. In half of the episodes, some series have one stockout."""
    rng = sampler.rng
    start = rng.integers(period_count, size=sampler.series_shape)
    duration = rng.exponential(period_count / 5, sampler.series_shape)
    has_stockout = rng.random(sampler.series_shape) < sampler.sample_uniform(-0.7, 0.7)
    period_indices = np.arange(period_count)
    is_out_of_stock = has_stockout & (period_indices >= start) & (period_indices < start + duration)
    return np.asarray(~is_out_of_stock, dtype=float)
