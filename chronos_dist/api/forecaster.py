"""A loaded model for use from Python, on arrays or on a data frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import EnsembleMember
from chronos_dist.inference.model_support import require_history_model
from chronos_dist.inference.placement import choose_placement
from chronos_dist.inference.prediction import ForecastRequest
from chronos_dist.inference.predictor import Predictor
from chronos_dist.limits import DECILES, check_grid, check_horizon, check_levels
from chronos_dist.models.checkpoint import DEFAULT_MODEL
from chronos_dist.models.protocol import Sampling
from chronos_dist.models.sources import find_model
from chronos_dist.series.batch import Batch, Bools, Floats
from chronos_dist.series.demand import AutoOrBool
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.keys import hash_keys


@dataclass(frozen=True)
class Forecast:
    quantiles: Floats  # [series, step, level], in the requested order of levels
    mean: Floats  # [series, step]
    skipped: Bools  # [series]: no value to forecast from, or no finite forecast; its rows are NaN


class Forecaster:
    def __init__(
        self,
        model: str | PathLike[str] = DEFAULT_MODEL,
        *,
        precision: str = "auto",
        context: int | None = None,
        device: str = "auto",
        samples: int = 20,
        seed: int = 0,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> None:
        sampling = Sampling(samples, seed, temperature, top_k, top_p)
        if context is not None and context < 1:
            raise InputError(f"the context must be 1 or more, not {context}")
        self.source = find_model(str(model))
        require_history_model(self.source)
        self.context = self.source.resolve_context_length(context)
        placement = choose_placement([self.source], precision, device)
        self.device = placement.device
        self.precision = placement.precision
        self._member = EnsembleMember(self.source, self.context)
        self._predictor = Predictor(placement, sampling)
        self._predictor.load_runner(self.source)

    def predict(
        self,
        series: Sequence[ArrayLike],
        horizon: int,
        quantiles: Sequence[float] = DECILES,
        *,
        ids: Sequence[Any] | None = None,
        signed: AutoOrBool = "auto",
        counts: AutoOrBool = "auto",
        daily: bool = False,
        season: int = 1,
    ) -> Forecast:
        """Forecasts the `horizon` steps after the end of each 1-D array. NaN masks a value.

        `ids` seed the draws of a sampling model as a job's keys do (a tuple for several keys). With `daily`, counts
        with under 28 values get a count distribution, as in a job. `season` is for the baselines.
        """
        request = ForecastRequest(check_horizon(horizon), check_levels(quantiles), signed, counts, daily, season)
        if season < 1:
            raise InputError(f"the season must be 1 or more, not {season}")
        for name, value in {"signed": signed, "counts": counts}.items():
            if value not in ("auto", True, False):
                raise InputError(f"{name} must be 'auto', True or False, not {value!r}")
        check_grid(1, self.context, horizon)
        batch = Batch.from_arrays(series, self.context, None if ids is None else _hash_ids(ids))
        nonempty_indices = np.flatnonzero(~np.isnan(batch.past).all(axis=(1, 2)))
        prediction = self._predictor.predict_batch(batch.take(nonempty_indices), request, self._member)

        values = np.full((len(batch), horizon, len(request.levels)), np.nan)
        mean = np.full(values.shape[:2], np.nan)
        is_finite = prediction.is_finite
        values[nonempty_indices[is_finite]] = prediction.values[is_finite, 0]
        mean[nonempty_indices[is_finite]] = prediction.mean[is_finite, 0]
        return Forecast(values, mean, np.isnan(mean[:, 0]))

    def predict_df(
        self,
        frame: Any,
        *,
        horizon: int,
        quantiles: Sequence[float] = DECILES,
        origin: Any = "latest",
        future: Any = None,
        return_skipped: bool = False,
        **layout: Any,
    ) -> Any:
        """Forecasts a long pandas or Arrow table by a job's rules, and returns the same type of table.

        `layout` takes `keys`, `time`, `target` and the other options of a job's `input`; `future` is the plan.
        With `return_skipped`, it returns the table of skipped series as well.
        """
        from chronos_dist.api.frames import forecast_frame  # `predict` works without pandas and pydantic

        settings = {"input": layout, "horizon": horizon, "quantiles": list(quantiles), "origin": origin}
        forecasts, skipped = forecast_frame(frame, future, settings, self._member, self._predictor)
        return (forecasts, skipped) if return_skipped else forecasts


def _hash_ids(ids: Sequence[Any]) -> Hashes:
    rows = [key if isinstance(key, tuple) else (key,) for key in ids]
    if not rows:
        return np.empty(0, dtype=np.uint64)
    try:
        columns = zip(*rows, strict=True)
        return hash_keys(pa.table({str(index): column for index, column in enumerate(columns)}))
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"ids must be plain values of one type, or tuples of one length: {error}") from None
