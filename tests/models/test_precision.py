import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from chronos_dist import Forecaster
from chronos_dist.models.families.sampling import select_candidates
from chronos_dist.models.nn import int8
from tests.support import BOLT, CHRONOS_2, make_ragged_series, require_shared_path


@given(st.integers(0, 1000), st.sampled_from([1, 50, 512, 600]), st.sampled_from([-30, 0, 30]))
def test_packed_top_k_selects_the_same_logits_as_torch(seed, top_k, mean_logit):
    logits = (mean_logit + torch.randn(2, 3, 4096, generator=torch.manual_seed(seed))).bfloat16()
    token_ids, _ = select_candidates(logits, 1.0, top_k, 1.0)
    assert (token_ids.diff() > 0).all()
    assert torch.equal(logits.gather(-1, token_ids).sort(descending=True).values, logits.topk(top_k).values)


@pytest.mark.parametrize(("row_count", "input_size"), [(1, 64), (300, 256), (37, 3072), (5, 130)])
def test_int8_product_is_exact_for_saturating_inputs(row_count, input_size):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(96, input_size, generator=generator)
    weight[:32] = weight[:32].abs()
    inputs = torch.full((row_count, input_size), 255, dtype=torch.uint8)
    scales = int8._compute_weight_scales(weight, has_vnni=False)[:, None]
    expected = inputs.double() @ ((weight / scales).round() * scales).double().T
    actual = int8.Int8FrozenLinear(weight, False, 0, torch.float32)(inputs)
    torch.testing.assert_close(actual.double(), expected, rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize("model_name", [BOLT, pytest.param(CHRONOS_2, marks=pytest.mark.long), "t5-nano"])
def test_reduced_precision_is_close_to_float32(model_name, precision):
    is_t5 = model_name == "t5-nano"
    model = require_shared_path("models/t5-nano") if is_t5 else model_name
    horizon = 1 if is_t5 else 28  # T5's later steps also differ through the sampled tokens
    series = make_ragged_series()
    expected = Forecaster(model, precision="float32").predict(series, horizon).mean
    actual = Forecaster(model, precision=precision).predict(series, horizon).mean
    series_stds = np.array([np.nanstd(values) for values in series])
    assert (np.abs(actual - expected).mean(axis=1) < 0.03 * series_stds).all()


def test_on_avx2_auto_selects_float32_and_int8_does_not_overflow():
    script = f"""
from chronos_dist import Forecaster

auto = Forecaster("{BOLT}", precision="auto")
int8 = Forecaster("{BOLT}", precision="int8")
series = [[i % 7 * 1.5 for i in range(200)]]
max_error = abs(auto.predict(series, 7).mean - int8.predict(series, 7).mean).max()
print(auto.precision, max_error < 0.1)
"""
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "float32 True\n"
