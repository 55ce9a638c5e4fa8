"""Holds the loaded models of one worker, and runs them."""

import threading
import uuid
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from chronos_dist.engines.protocol import WorkerResources
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.model_inputs import (
    InputsByMember,
    ModelInput,
    ModelOutput,
    OutputsByMember,
    iterate_member_inputs,
)
from chronos_dist.inference.placement import Placement
from chronos_dist.inference.postprocessing import build_member_forecast, build_prediction
from chronos_dist.inference.prediction import ForecastRequest, Prediction, PreparedBatch, ignore_float_errors
from chronos_dist.models.batching import BatchRunner
from chronos_dist.models.loading import load_model
from chronos_dist.models.precision import choose_float_precision
from chronos_dist.models.protocol import Sampling
from chronos_dist.models.sources import ModelSource
from chronos_dist.series.batch import Batch


class Predictor:
    """Loads each model on first use."""

    def __init__(self, placement: Placement, sampling: Sampling) -> None:
        self.worker_id = uuid.uuid4().hex
        self._placement = placement
        self._sampling = sampling
        self._runners: dict[str, BatchRunner] = {}
        self._model_lock = threading.Lock()  # on a GPU worker, a second thread prepares the next shard meanwhile

    def load_runner(self, source: ModelSource) -> BatchRunner:
        if source.name not in self._runners:
            device = torch.device(self._placement.device)
            precision = self._placement.precisions[source.name]
            load_float_model = None
            if precision == "int8":
                load_float_model = cache(partial(load_model, source, device, choose_float_precision(device)))
            model = load_model(source, device, precision)
            self._runners[source.name] = BatchRunner(model, self._sampling, load_float_model)
        return self._runners[source.name]

    @ignore_float_errors
    def run_input(self, model_input: ModelInput) -> ModelOutput:
        with self._model_lock:
            forecast = self.load_runner(model_input.source)(model_input.batch, model_input.horizon)
        return ModelOutput(forecast, model_input.row_indices, model_input.log_limit)

    def run_inputs(self, inputs: InputsByMember) -> OutputsByMember:
        outputs = {}
        for member_name, member_inputs in inputs.items():
            outputs[member_name] = [self.run_input(model_input) for model_input in member_inputs]
        return outputs

    def predict_batch(self, batch: Batch, request: ForecastRequest, member: EnsembleMember) -> Prediction:
        """Forecasts a batch of any size with one model, keeping only one chunk of raw outputs in memory."""
        prepared = PreparedBatch(batch, request)
        outputs = map(self.run_input, iterate_member_inputs(prepared, member, prepared.has_history))
        forecast = build_member_forecast(prepared, request.levels, outputs)
        return build_prediction(Ensemble.from_member(member), prepared, forecast, is_closed=None)

    @ignore_float_errors
    def embed_batch(self, batch: Batch, source: ModelSource) -> NDArray[np.float32]:
        """Returns one row per series, in which the vectors of its targets are concatenated."""
        with self._model_lock:
            return self.load_runner(source).embed(batch.split_targets()).reshape(len(batch), -1)


@dataclass(frozen=True)
class PredictorFactory:
    """Is sent to each worker of the pool, and creates the predictor there."""

    placement: Placement
    sampling: Sampling

    def __call__(self, resources: WorkerResources) -> Predictor:
        if resources.thread_count is not None:
            torch.set_num_threads(resources.thread_count)
        return Predictor(self.placement, self.sampling)
