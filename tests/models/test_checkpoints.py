import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from chronos_dist import Forecaster, InputError


@pytest.fixture
def model_directory(small_t5, tmp_path):
    return shutil.copytree(small_t5, tmp_path / "model")


@pytest.mark.parametrize(
    ("modify_weights", "expected_message"),
    [
        (lambda weights: weights.pop("encoder.final_layer_norm.weight"), "1 missing"),
        (lambda weights: weights.update(extra=torch.zeros(1)), "1 unexpected, such as extra"),
        (lambda weights: weights.update({"shared.weight": torch.zeros(2, 2)}), "1 with the wrong shape"),
    ],
)
def test_weights_that_do_not_match_the_config_are_rejected(model_directory, modify_weights, expected_message):
    weights_file = model_directory / "model.safetensors"
    weights = {name: tensor.clone() for name, tensor in load_file(weights_file).items()}
    modify_weights(weights)
    save_file(weights, weights_file)
    with pytest.raises(InputError, match=expected_message):
        Forecaster(model_directory)


def test_pickled_weights_are_rejected(model_directory):
    (model_directory / "model.safetensors").rename(model_directory / "pytorch_model.bin")
    with pytest.raises(InputError, match="Only safetensors"):
        Forecaster(model_directory)


def test_truncated_weights_file_is_rejected(model_directory):
    weights_file = model_directory / "model.safetensors"
    weights_file.write_bytes(weights_file.read_bytes()[:5000])
    with pytest.raises(InputError, match="are corrupt"):
        Forecaster(model_directory)


def test_non_chronos_checkpoint_is_rejected(model_directory):
    (model_directory / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="not a Chronos checkpoint"):
        Forecaster(model_directory)
