"""The settings of `maintain`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class MaintenanceSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    keep_days: Annotated[int, Field(ge=0, le=36_500)] | None = None  # None keeps every forecast
    vacuum_hours: Annotated[int, Field(ge=0)] = 7 * 24  # how long replaced files stay readable
    staging_hours: Annotated[float, Field(ge=0)] = 24  # how long a failed run's staged work is kept for reuse
