"""Interleaved timings, and Markdown tables of the results."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

CPU_FEATURES = ("avx2", "avx512_vnni", "avx512_bf16", "amx_bf16")


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_medians(measurements: Mapping[str, Callable[[], float]], round_count: int) -> dict[str, float]:
    """Returns each measurement's median. They are interleaved, so that background load affects all of them."""
    samples: dict[str, list[float]] = {name: [] for name in measurements}
    for _ in range(round_count):
        for name, measure in measurements.items():
            samples[name].append(measure())
    return {name: statistics.median(values) for name, values in samples.items()}


def describe_hardware() -> str:
    import torch

    cpu_info = Path("/proc/cpuinfo")
    name_match = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    processor = name_match[1] if name_match else platform.machine()
    features = [feature for feature in CPU_FEATURES if torch.cpu.get_capabilities().get(feature)]
    return f"{processor}, {os.cpu_count()} cores ({', '.join(features)}), torch {torch.__version__}"


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*("---" for _ in names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(_format_cell(cell) for cell in cells) + " |", flush=True)


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
