"""Training hyperparameters. A setting of None selects the default of the model's family."""

from dataclasses import dataclass, replace
from typing import Literal

from chronos_dist.errors import InputError

FULL_LEARNING_RATES = {"t5": 1e-3, "bolt": 3e-4, "chronos-2": 1e-6, "lat-pfn": 2e-3}
LORA_LEARNING_RATES = {"t5": 1e-3, "bolt": 1e-3, "chronos-2": 1e-5, "lat-pfn": 2e-3}


@dataclass(frozen=True)
class Schedule:
    steps: int = 1000
    batch_size: int = 32  # windows per step, summed over all workers
    learning_rate: float | None = None  # the peak value; it decays linearly to 0
    warmup: int = 0  # steps
    lora: bool | None = None
    lora_rank: int = 8
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validate_every: int = 100  # steps; each validation also saves a checkpoint
    patience: int = 10  # validations without improvement before early stopping
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "learning_rate", "lora_rank", "validate_every", "patience"):
            value = getattr(self, name)
            if value is not None and not value > 0:
                raise InputError(f"{name} must be above 0, not {value}")
        for name in ("warmup", "seed"):
            value = getattr(self, name)
            if value < 0:
                raise InputError(f"{name} must be 0 or more, not {value}")

    def apply_family_defaults(self, family: str) -> "Schedule":
        """Returns a copy in which `lora` and `learning_rate`, if unset, have the defaults of `family`."""
        lora = family == "chronos-2" if self.lora is None else self.lora
        default_rates = LORA_LEARNING_RATES if lora else FULL_LEARNING_RATES
        return replace(self, lora=lora, learning_rate=self.learning_rate or default_rates[family])

    def compute_learning_rate_factor(self, step: int) -> float:
        return min((step + 1) / (self.warmup + 1), 1 - step / self.steps)
