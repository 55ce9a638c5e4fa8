"""The job: one validated document, composed of the settings classes of each layer."""

from chronos_dist.config.input import InputSettings
from chronos_dist.config.job import ForecastSpec, FrameJob, Job
from chronos_dist.config.loading import JobSource, load_job, parse_override
from chronos_dist.config.maintenance import MaintenanceSettings
from chronos_dist.config.validation import validate_settings

__all__ = [
    "ForecastSpec",
    "FrameJob",
    "InputSettings",
    "Job",
    "JobSource",
    "MaintenanceSettings",
    "load_job",
    "parse_override",
    "validate_settings",
]
