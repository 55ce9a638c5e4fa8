"""Fits an ensemble's weights and calibration on the backtest windows seen so far."""

from dataclasses import dataclass, field, replace

from chronos_dist.config.models import ModelSettings
from chronos_dist.distribution.blending import select_blend_weights
from chronos_dist.distribution.calibration import Calibration, ResidualHistogram
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.series.batch import Floats


@dataclass(frozen=True)
class FitStatistics:
    """The statistics of one ensemble in one window. They add up across shards."""

    blend_losses: Floats | None  # None for a single model
    residuals: ResidualHistogram | None  # None unless the ensemble is calibrated

    def __add__(self, other: FitStatistics) -> FitStatistics:
        blend_losses = None
        if self.blend_losses is not None and other.blend_losses is not None:
            blend_losses = self.blend_losses + other.blend_losses
        residuals = None
        if self.residuals and other.residuals:
            residuals = self.residuals + other.residuals
        return FitStatistics(blend_losses, residuals)


@dataclass
class EnsembleFitter:
    settings: ModelSettings
    ensemble: Ensemble
    window_statistics: list[FitStatistics] = field(default_factory=list)

    def add_window(self, statistics: FitStatistics) -> None:
        """Refits `ensemble` on all windows including this one."""
        self.window_statistics.append(statistics)
        losses = [window.blend_losses for window in self.window_statistics if window.blend_losses is not None]
        if losses:
            self.ensemble = replace(self.ensemble, weights=select_blend_weights(losses, len(self.ensemble.members)))
        residuals = [window.residuals for window in self.window_statistics if window.residuals]
        if residuals:
            self.ensemble = replace(self.ensemble, calibration=Calibration.fit(residuals))
