"""On a GPU worker, two threads share one predictor."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chronos_dist.inference.ensemble import EnsembleMember
from chronos_dist.inference.placement import choose_placement
from chronos_dist.inference.prediction import ForecastRequest
from chronos_dist.inference.predictor import Predictor
from chronos_dist.models.batching import BatchRunner
from chronos_dist.models.checkpoint import find_checkpoint
from chronos_dist.models.protocol import Sampling
from chronos_dist.series.batch import Batch
from tests.support import BOLT, make_ragged_series


@pytest.mark.parametrize("operation", ["embed", "forecast"])
def test_model_calls_from_two_threads_are_serialized(operation, monkeypatch):
    source = find_checkpoint(BOLT)
    batch = Batch.from_arrays(make_ragged_series(), 512, None)
    predictor = Predictor(choose_placement([source], "float32", "cpu"), Sampling())

    def call_model(_):
        if operation == "embed":
            return predictor.embed_batch(batch, source)
        return predictor.predict_batch(batch, ForecastRequest(7, (0.1, 0.5, 0.9)), EnsembleMember(source, 512)).mean

    expected = call_model(None)
    events = []
    original_run = BatchRunner._run

    def record_run(*arguments):
        events.append("enter")
        time.sleep(0.1)  # without a lock, the other thread would enter now
        result = original_run(*arguments)
        events.append("exit")
        return result

    monkeypatch.setattr(BatchRunner, "_run", record_run)
    with ThreadPoolExecutor(2) as executor:
        results = list(executor.map(call_model, range(2)))
    assert events == ["enter", "exit", "enter", "exit"]
    np.testing.assert_allclose(results, [expected, expected], rtol=1e-5, atol=1e-5)
