import numpy as np
import torch

from chronos_dist.distribution.quantiles import RawForecast
from chronos_dist.models.batching import BatchRunner
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch
from tests.support import make_ragged_series


class MemoryLimitedModel:
    """Forecasts the last value, and fails to allocate memory for more than three series."""

    def get_batch_size(self, *_):
        return 16

    def forecast(self, batch, horizon, sampling):
        torch.empty(2**60 if len(batch) > 3 else 1, dtype=torch.uint8)
        return RawForecast((0.5,), batch.past[:, :, -1:, None])


def test_batch_size_is_halved_until_allocation_succeeds():
    series = make_ragged_series(range(20, 41))
    forecast = BatchRunner(MemoryLimitedModel(), Sampling())(Batch.from_arrays(series, 512, None), 1)
    np.testing.assert_array_equal(forecast.values.ravel(), [values[-1] for values in series])
