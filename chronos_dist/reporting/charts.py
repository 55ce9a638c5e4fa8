"""Computes the coordinates of the fan charts that the report template draws as SVG."""

from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

import numpy as np

from chronos_dist.series.batch import Floats

CHART_WIDTH = 360
CHART_HEIGHT = 130
MAX_POINTS = 400


@dataclass(frozen=True)
class FanChart:
    series_name: str
    band_name: str
    first_period: date
    last_period: date
    max_value: float
    min_value: float
    origin_x: float
    actual_path: str  # SVG path data, as are mean_path and band_path
    mean_path: str
    band_path: str


def build_fan_charts(rows: list[dict[str, Any]]) -> list[FanChart]:
    """Returns one chart per series. `rows` must be grouped by series and sorted by period."""
    rows_by_series = groupby(rows, key=lambda row: row["series"])
    return [_build_fan_chart(list(series_rows)[:MAX_POINTS]) for _, series_rows in rows_by_series]


def _build_fan_chart(rows: list[dict[str, Any]]) -> FanChart:
    values = np.array([[row[name] for row in rows] for name in ("actual", "mean", "low", "high")], dtype=float)
    min_value = min(0.0, float(np.nanmin(values)))
    max_value = max(0.0, float(np.nanmax(values)))
    x = np.linspace(0, CHART_WIDTH, len(rows))
    actual_y, mean_y, low_y, high_y = CHART_HEIGHT * (max_value - values) / (max_value - min_value or 1)
    is_forecast = ~np.isnan(mean_y)
    origin_index = int(is_forecast.argmax()) - 1
    # The band's outline follows the upper quantile forward in time, and the lower quantile back.
    band_x = np.concatenate([x[is_forecast], x[is_forecast][::-1]])
    band_y = np.concatenate([high_y[is_forecast], low_y[is_forecast][::-1]])
    return FanChart(
        series_name=rows[0]["series"],
        band_name=rows[0]["band"],
        first_period=rows[0]["period"],
        last_period=rows[-1]["period"],
        max_value=max_value,
        min_value=min_value,
        origin_x=x[origin_index],
        actual_path=_format_svg_path(x, actual_y),
        mean_path=_format_svg_path(x, mean_y),
        band_path=_format_svg_path(band_x, band_y) + "Z",
    )


def _format_svg_path(x: Floats, y: Floats) -> str:
    """Returns the path data of a line through the points, with a gap wherever `y` is NaN."""
    commands = []
    is_segment_start = True
    for point_x, point_y in zip(x, y, strict=True):
        if np.isnan(point_y):
            is_segment_start = True
        elif is_segment_start:
            commands.append(f"M{point_x:.1f} {point_y:.1f}h0")  # h0 renders an isolated point as a dot
            is_segment_start = False
        else:
            commands.append(f"L{point_x:.1f} {point_y:.1f}")
    return "".join(commands)
