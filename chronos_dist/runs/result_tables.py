"""Converts a shard's prediction to rows of `forecasts` and `skipped`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.distribution import counts
from chronos_dist.errors import InputError
from chronos_dist.inference.prediction import Prediction
from chronos_dist.models.sources import FALLBACK_MODEL
from chronos_dist.runs.column_names import format_quantile_name
from chronos_dist.runs.plan import RunPlan
from chronos_dist.series.batch import Bools, Ints
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.time.calendar import Calendar

FLAGS = ("short_history", "plan_holes", "outlier", "new_item")
NOT_FINITE_REASON = "no finite forecast: the values are too large"


def _format_flags(bit_mask: int) -> str:
    return ",".join(flag for bit, flag in enumerate(FLAGS) if bit_mask >> bit & 1)


FLAG_LABELS = pa.array([_format_flags(bit_mask) for bit_mask in range(2 ** len(FLAGS))])


@dataclass(frozen=True)
class ResultTables:
    key_schema: pa.Schema  # with the output names
    time_name: str
    calendar: Calendar
    targets: tuple[str, ...]
    levels: tuple[float, ...]
    model_name: str
    analog_model_name: str = ""

    @classmethod
    def from_plan[Source](
        cls, plan: RunPlan[Source], output_names: dict[str, str], levels: tuple[float, ...]
    ) -> ResultTables:
        layout = plan.window.layout
        analog_ensemble = plan.models.analog_ensemble
        return cls(
            key_schema=pa.schema((output_names[key.name], key.type) for key in plan.inputs.columns.key_schema),
            time_name=output_names[layout.time],
            calendar=plan.window.calendar,
            targets=layout.target,
            levels=levels,
            model_name=plan.models.model_name,
            analog_model_name=analog_ensemble.name if analog_ensemble else "",
        )

    @property
    def schemas(self) -> dict[str, pa.Schema]:
        fields = list(self.key_schema)
        if len(self.targets) > 1:
            fields.append(("target", pa.string()))
        fields += [(self.time_name, self.calendar.time_type), ("step", pa.int32()), ("mean", pa.float64())]
        fields += [(format_quantile_name(level), pa.float64()) for level in self.levels]
        fields += [("model", pa.string()), ("flags", pa.string())]
        return {"forecasts": pa.schema(fields), "skipped": pa.schema([*self.key_schema, ("reason", pa.string())])}

    def build_tables(
        self, assembled: AssembledShard, prediction: Prediction
    ) -> tuple[dict[str, pa.Table], SeriesCounters]:
        """Returns the tables by name, and the shard's counters including those of the prediction."""
        is_finite = prediction.is_finite
        series_indices = np.flatnonzero(is_finite)
        flag_masks = _stack_flags(assembled, prediction)[series_indices]

        not_finite_reasons = [NOT_FINITE_REASON] * (len(is_finite) - len(series_indices))
        skipped_keys = pa.concat_tables([assembled.skipped_keys, assembled.keys.filter(~is_finite)])
        reasons = pa.array(assembled.skip_reasons + not_finite_reasons, pa.string())
        tables = {
            "forecasts": self._build_forecasts(assembled, prediction, series_indices, flag_masks),
            "skipped": pa.table([*skipped_keys.columns, reasons], schema=self.schemas["skipped"]),
        }
        flag_counts = flag_masks.any(axis=1).sum(axis=0).tolist()
        counters = SeriesCounters(
            skipped_counts=Counter(not_finite_reasons),
            forecast_count=len(series_indices),
            fallback_count=int(prediction.used_fallback.any(axis=1).sum()),
            flag_counts=Counter(dict(zip(FLAGS, flag_counts, strict=True))),
        )
        return tables, assembled.counters + counters

    def _build_forecasts(
        self, assembled: AssembledShard, prediction: Prediction, series_indices: Ints, flag_masks: Bools
    ) -> pa.Table:
        target_count, horizon = prediction.mean.shape[1:]
        row_series = np.repeat(series_indices, target_count * horizon)
        row_targets = np.tile(np.arange(target_count).repeat(horizon), len(series_indices))
        row_steps = np.tile(np.arange(1, horizon + 1, dtype=np.int32), len(series_indices) * target_count)

        columns = assembled.keys.take(row_series).columns
        if target_count > 1:
            columns.append(pa.array(self.targets).take(row_targets))
        columns += [self.calendar.to_times(assembled.origins[row_series] + row_steps), row_steps]
        for values in (prediction.mean, *np.moveaxis(prediction.values, -1, 0)):
            columns.append((values[series_indices] + 0.0).ravel())  # adding 0.0 converts -0.0 to 0.0
        model_names, model_indices = self._encode_model_names(prediction)
        columns.append(model_names.take(model_indices[row_series, row_targets]))
        bit_masks = (flag_masks << np.arange(len(FLAGS))).sum(axis=-1)
        columns.append(FLAG_LABELS.take(bit_masks.repeat(horizon)))
        return pa.table(columns, schema=self.schemas["forecasts"])

    def _encode_model_names(self, prediction: Prediction) -> tuple[pa.Array, Ints]:
        """Returns the possible values of the column `model`, and the index of each [series, target] among them."""
        history_names = [self.model_name, counts.COUNT_MODEL_NAME, counts.CONTINUOUS_MODEL_NAME, FALLBACK_MODEL]
        blended_names = [f"{self.analog_model_name} + {name}" for name in history_names]
        names = [*history_names, *blended_names, self.analog_model_name]

        uses_counts = prediction.uses_count_distribution
        conditions = [uses_counts & prediction.flags.is_count, uses_counts, prediction.used_fallback]
        indices = np.select(conditions, [1, 2, 3], default=0)
        indices[prediction.analog_weight > 0] += len(history_names)
        indices[prediction.analog_weight >= 1] = len(names) - 1
        return pa.array(names), indices


def _stack_flags(assembled: AssembledShard, prediction: Prediction) -> Bools:
    """Returns [series, target, flag], in the order of FLAGS."""
    masks = np.broadcast_arrays(
        prediction.flags.is_short,
        assembled.has_plan_holes[:, None],
        prediction.flags.has_outlier,
        prediction.analog_weight[:, None] > 0,
    )
    return np.stack(masks, axis=-1)


def require_forecast_series(counters: SeriesCounters) -> None:
    if not counters.forecast_count:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in counters.skip_reasons.items())
        raise InputError(f"no series could be forecast ({reasons}). Check the origin and the input settings.")
