import numpy as np
import pytest
import torch

from benchmarks.shapes import SHAPES
from chronos_dist import Forecaster
from chronos_dist.limits import DECILES
from tests.models.support import require_hub_model
from tests.support import COLUMNS, LEVELS, make_sales


@pytest.fixture(scope="module")
def chronos3_directory(tmp_path_factory):
    from chronos.chronos3 import Chronos3Config, Chronos3Model

    patch_sizes = dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 16)
    chronos_config = {"context_length": 128, "quantiles": list(DECILES), "max_output_patches": 4, **patch_sizes}
    config = Chronos3Config(d_model=32, d_kv=16, d_ff=64, num_layers=2, num_heads=2, chronos_config=chronos_config)
    config.chronos_pipeline_class = "Chronos3Pipeline"
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("chronos3")
    Chronos3Model(config).save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def decoder_only_directory(tmp_path_factory):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=4096, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1)
    config.chronos_config = SHAPES["t5-tiny"][1]["chronos_config"] | {"model_type": "causal", "prediction_length": 4}
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("decoder")
    GPT2LMHeadModel(config).save_pretrained(directory)
    return directory


@pytest.mark.parametrize("variant", ["chronos3", "decoder_only", pytest.param("released", marks=pytest.mark.long)])
def test_quantiles_are_sorted_counts_and_forecasts_are_independent_of_the_batch(variant, request):
    if variant == "released":
        model_name = require_hub_model("amazon/chronos-3-tiny")
    else:
        model_name = request.getfixturevalue(f"{variant}_directory")
    model = Forecaster(model_name, precision="float32")
    series = list(np.random.default_rng(0).poisson([[2], [50], [9]], (3, 40)))
    batch_forecast = model.predict(series, 6, [0.01, 0.5, 0.99])
    single_forecast = model.predict(series[2:], 6, [0.01, 0.5, 0.99])
    assert (np.diff(batch_forecast.quantiles) >= 0).all()
    assert (batch_forecast.quantiles >= 0).all()
    np.testing.assert_array_equal(batch_forecast.quantiles, np.rint(batch_forecast.quantiles))
    np.testing.assert_allclose(batch_forecast.mean[2], single_forecast.mean[0], rtol=1e-4)


def test_chronos3_uses_future_covariates(chronos3_directory):
    model = Forecaster(chronos3_directory, precision="float32")
    frame = make_sales()
    origin = "2024-03-24"

    def forecast_with_price(future_price):
        prices = (frame.units % 3).where(frame.date <= origin, future_price)
        return model.predict_df(frame.assign(price=prices), **COLUMNS, known="price", origin=origin, horizon=7)

    low_price_forecast = forecast_with_price(0.0)
    high_price_forecast = forecast_with_price(9.0)
    assert low_price_forecast[LEVELS].shape == (21, 9)
    assert not np.allclose(low_price_forecast["mean"], high_price_forecast["mean"])
