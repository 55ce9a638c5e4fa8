"""Checkpoints of the released shapes with random weights: they need no download, and run at the same speed."""

from pathlib import Path
from typing import Any

import torch

from chronos_dist.limits import DECILES
from chronos_dist.models.architectures import T5_SIZES, build_stack_config, build_t5_config
from chronos_dist.models.families.bolt import Bolt
from chronos_dist.models.families.chronos2 import Chronos2
from chronos_dist.models.families.t5 import T5


def _build_patched_config(pipeline: str, architecture: str, stack: dict[str, Any], **settings: Any) -> dict[str, Any]:
    patch_settings = {"input_patch_size": 16, "input_patch_stride": 16, "use_reg_token": True}
    identifiers = {"chronos_pipeline_class": pipeline, "architectures": [architecture], "vocab_size": 2}
    return stack | identifiers | {"chronos_config": patch_settings | settings}


SHAPES = {
    "t5-tiny": (T5, build_t5_config(build_stack_config(*T5_SIZES["t5-tiny"]))),
    "t5-small": (T5, build_t5_config(build_stack_config(*T5_SIZES["t5-small"]))),
    "bolt-tiny": (
        Bolt,
        _build_patched_config(
            "ChronosBoltPipeline",
            "ChronosBoltModelForForecasting",
            build_stack_config(256, 1024, 4, 4),
            context_length=2048,
            prediction_length=64,
            quantiles=DECILES,
        ),
    ),
    "chronos-2": (
        Chronos2,
        _build_patched_config(
            "Chronos2Pipeline",
            "Chronos2Model",
            build_stack_config(768, 3072, 12, 12),
            context_length=8192,
            output_patch_size=16,
            max_output_patches=64,
            use_arcsinh=True,
            quantiles=[0.01, *(step / 20 for step in range(1, 20)), 0.99],
        ),
    ),
}


def random_checkpoint(shape: str, directory: Path, **changes: Any) -> Path:
    network_class, config = SHAPES[shape]
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        network = network_class(config | changes)
        for name, weight in network.named_parameters():
            if "norm" in name or "relative_attention_bias" in name:  # constant initial values would hide folding bugs
                weight.add_(0.2 * torch.randn_like(weight))
    network.save(directory / shape)
    return directory / shape
