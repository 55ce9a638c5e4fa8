"""Selects the device that a model runs on, and its numeric precision."""

import os
from typing import get_args

import torch

from chronos_dist.errors import InputError
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.nn.frozen_linear import LinearFactory, is_onednn_supported
from chronos_dist.models.nn.int8 import Int8LinearFactory
from chronos_dist.models.protocol import Precision

# The hub revisions whose int8 WQL is within 0.5% of float32 on every data set of `python -m benchmarks precision`.
INT8_VALIDATED_REVISIONS = {
    "b2a474ce261ca45f27a2113e01fc731cf34f9095": "amazon/chronos-bolt-tiny",
    "915ec4364a8c2ad819c5cbfaf17fb092943969b0": "amazon/chronos-2",
}
# The values of ONEDNN_MAX_CPU_ISA that disable each CPU feature in oneDNN.
ISAS_WITHOUT_VNNI = ("SSE41", "AVX", "AVX2", "AVX512_CORE")
ISAS_WITHOUT_BFLOAT16 = (*ISAS_WITHOUT_VNNI, "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE_VNNI")


def choose_device(device: str) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise InputError("a GPU was requested, but PyTorch sees none here. Install a CUDA build of torch, or use CPUs.")
    return torch.device(device)


def choose_precision(precision: str, device: torch.device, checkpoint: Checkpoint) -> str:
    """Validates the `precision` setting, and resolves "auto" to the fastest precision known to be accurate."""
    if precision not in get_args(Precision):
        raise InputError(f"precision must be one of {', '.join(get_args(Precision))}, not '{precision}'")
    if precision == "int8" and checkpoint.requires_examples:  # the job's setting is meant for its main model
        return choose_float_precision(device)
    supports_int8 = device.type == "cpu" and is_onednn_supported(torch.int8) and not checkpoint.is_delegated
    if precision == "int8" and not supports_int8:
        raise InputError("int8 runs Chronos-T5, Bolt and Chronos-2 on x86 CPUs only. Set the precision to auto.")
    if precision != "auto":
        return precision
    if supports_int8 and _has_vnni() and checkpoint.revision in INT8_VALIDATED_REVISIONS:
        return "int8"
    return choose_float_precision(device)


def choose_float_precision(device: torch.device) -> str:
    return "bfloat16" if _has_native_bfloat16(device) else "float32"


def create_linear_factory(precision: str, device: torch.device) -> LinearFactory:
    if precision == "int8":
        return Int8LinearFactory(getattr(torch, choose_float_precision(device)), _has_vnni())
    return LinearFactory(getattr(torch, precision))


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # oneDNN also reports bfloat16 support on plain AVX-512, where it is emulated and slower than float32.
    return _has_cpu_feature(("avx512_bf16", "amx_bf16"), ISAS_WITHOUT_BFLOAT16) and is_onednn_supported(torch.bfloat16)


def _has_vnni() -> bool:
    return _has_cpu_feature(("avx512_vnni", "avx_vnni"), ISAS_WITHOUT_VNNI)


def _has_cpu_feature(features: tuple[str, ...], disabling_isas: tuple[str, ...]) -> bool:
    """Returns whether the CPU has any of `features`, and oneDNN is not limited to one of `disabling_isas`."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", ""))
    if max_isa.upper() in disabling_isas:
        return False
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(feature) for feature in features)
