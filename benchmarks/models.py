"""The throughput of `Forecaster`, upstream and CTranslate2, in series per second."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from benchmarks.peers import Peer, load_ctranslate2_int8, load_upstream
from benchmarks.shapes import random_checkpoint
from benchmarks.timing import measure_medians, measure_seconds, print_header, print_row
from chronos_dist import Forecaster

BOLT = "amazon/chronos-bolt-tiny"
CHRONOS_2 = "amazon/chronos-2"
UPSTREAM_DEFAULT_BATCH_SIZE = 256


@dataclass(frozen=True)
class Case:
    model: str  # a hub id, or a shape
    series_count: int  # for Forecaster; the peers get fewer
    batch_sizes: tuple[int, ...]  # to try for the peers
    horizon: int = 28
    length_range: tuple[int, int] = (512, 512)
    covariate_count: int = 0

    def __str__(self) -> str:
        context = " to ".join(dict.fromkeys(f"{length:,}" for length in self.length_range))
        suffix = f", {self.covariate_count} covariates" if self.covariate_count else ""
        return f"{self.model.removeprefix('amazon/')}, context {context}, horizon {self.horizon}{suffix}"


CASES = [
    Case("t5-tiny", 68, (1, 2, 4)),
    Case("t5-tiny", 34, (1, 2), horizon=64),
    Case("t5-small", 34, (1, 2)),
    Case("t5-small", 17, (1, 2), horizon=64),
    Case(CHRONOS_2, 248, (16, 32, 64)),
    Case(CHRONOS_2, 62, (16, 32, 64), covariate_count=3),
    Case(BOLT, 6000, (64, 128, 256, 512)),
    Case(BOLT, 12000, (64, 256, 1024), length_range=(8, 512)),
    Case(BOLT, 1500, (16, 64, 256), length_range=(2048, 2048)),
    Case(CHRONOS_2, 800, (32, 64), length_range=(8, 150)),
]


def benchmark_models(directory: Path, round_count: int, cases: list[Case] = CASES, device: str = "cpu") -> None:
    print_header(
        "work", "ours", "precision", "upstream's best", "at", "ratio", "its defaults", "ratio", "CTranslate2", "ratio"
    )
    for case in cases:
        _benchmark_case(case, directory, round_count, device)


def _benchmark_case(case: Case, directory: Path, round_count: int, device: str) -> None:
    model = case.model if "/" in case.model else random_checkpoint(case.model, directory)
    forecaster = Forecaster(model, context=case.length_range[1], device=device)
    predict, peer_inputs = _build_workload(case, forecaster)
    upstream_by_dtype = {dtype: load_upstream(model, dtype, device) for dtype in (torch.float32, torch.bfloat16)}
    upstream_timers = {
        (dtype, batch_size): _make_rate_timer(upstream_by_dtype[dtype], peer_inputs, case, batch_size)
        for dtype, batch_size in _list_upstream_settings(case, forecaster.precision)
    }
    best_dtype, best_batch_size = _find_fastest(upstream_timers)
    timers = {
        "ours": lambda: case.series_count / measure_seconds(predict),
        "best": upstream_timers[best_dtype, best_batch_size],
    }
    if "t5" not in case.model:
        default_peer = upstream_by_dtype[torch.float32]
        timers["defaults"] = _make_rate_timer(default_peer, peer_inputs, case, UPSTREAM_DEFAULT_BATCH_SIZE)
    elif device == "cpu":
        ctranslate2_peer = load_ctranslate2_int8(Path(model), directory / "converted")
        ctranslate2_timers = {
            batch_size: _make_rate_timer(ctranslate2_peer, peer_inputs, case, batch_size, torch.get_num_threads())
            for batch_size in case.batch_sizes
        }
        timers["ctranslate2"] = ctranslate2_timers[_find_fastest(ctranslate2_timers)]
    predict()  # warm-up
    rates = measure_medians(timers, round_count)

    best_settings = f"{str(best_dtype).removeprefix('torch.')}, {best_batch_size}"
    cells = [case, rates["ours"], forecaster.precision, rates["best"], best_settings, rates["ours"] / rates["best"]]
    for peer_name in ("defaults", "ctranslate2"):
        if peer_name in rates:
            cells += [rates[peer_name], rates["ours"] / rates[peer_name]]
        else:
            cells += ["", ""]
    print_row(*cells)


def _list_upstream_settings(case: Case, our_precision: str) -> list[tuple[torch.dtype, int]]:
    """Returns the dtypes and batch sizes to try for upstream."""
    if our_precision == "float32":  # bfloat16 would be emulated, which is slower and takes minutes
        return [(torch.float32, batch_size) for batch_size in case.batch_sizes]
    bfloat16_settings = [(torch.bfloat16, batch_size) for batch_size in case.batch_sizes]
    return [*bfloat16_settings, (torch.float32, case.batch_sizes[1])]


def _make_rate_timer(
    peer: Peer, inputs: list[Any], case: Case, batch_size: int, batch_count: int = 1
) -> Callable[[], float]:
    """Returns a function that measures the peer's series per second on a prefix of `inputs`."""
    min_series_count = 0 if "t5" in case.model else case.series_count // 4
    series_count = max(batch_size * batch_count // (1 + case.covariate_count), min_series_count)
    timed_inputs = inputs[:series_count]
    return lambda: len(timed_inputs) / measure_seconds(partial(peer, timed_inputs, case.horizon, batch_size))


def _find_fastest[Key](rate_timers: dict[Key, Callable[[], float]]) -> Key:
    first_timer = next(iter(rate_timers.values()))
    first_timer()  # warm-up
    return max(rate_timers, key=lambda key: rate_timers[key]())


def _build_workload(case: Case, forecaster: Forecaster) -> tuple[Callable[[], object], list[Any]]:
    """Returns our prediction call, and the same inputs in upstream's format."""
    rng = np.random.default_rng(0)
    min_length, max_length = case.length_range
    lengths = rng.integers(min_length, max_length + 1, case.series_count)
    series = [rng.poisson(rng.lognormal(1, 1), length).astype(float) for length in lengths]
    if not case.covariate_count:
        return partial(forecaster.predict, series, case.horizon), series
    period_count = max_length + case.horizon
    names = [f"known{index}" for index in range(case.covariate_count)]
    covariates = dict(zip(names, rng.random((case.covariate_count, case.series_count, period_count)), strict=True))
    frame = pa.table(
        {
            "item": np.arange(case.series_count).repeat(period_count),
            "date": np.tile(np.datetime64("2020-01-01") + np.arange(period_count, dtype="m8[D]"), case.series_count),
            "units": np.pad(series, ((0, 0), (0, case.horizon)), constant_values=np.nan).ravel(),
            **{name: values.ravel() for name, values in covariates.items()},
        }
    )
    peer_inputs = [
        {
            "target": target,
            "past_covariates": {name: values[index, :max_length] for name, values in covariates.items()},
            "future_covariates": {name: values[index, max_length:] for name, values in covariates.items()},
        }
        for index, target in enumerate(series)
    ]
    layout = {"keys": "item", "time": "date", "target": "units", "known": names}
    return partial(forecaster.predict_df, frame, horizon=case.horizon, **layout), peer_inputs
