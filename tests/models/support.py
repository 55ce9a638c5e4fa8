"""Checkpoints for the model and training tests."""

import pytest

from benchmarks.shapes import random_checkpoint
from chronos_dist.errors import InputError
from chronos_dist.models.checkpoint import find_checkpoint
from tests.support import BOLT


def require_hub_model(name):
    """Returns `name`, or skips the test if the model cannot be downloaded."""
    try:
        return find_checkpoint(name).name
    except InputError:
        pytest.skip(f"{name} cannot be downloaded")


def get_small_checkpoint(family, t5_directory, output_directory):
    """Returns a small checkpoint of `family`. For Chronos-2, writes random weights to `output_directory`."""
    if family == "bolt":
        return find_checkpoint(BOLT)
    if family == "t5":
        return find_checkpoint(str(t5_directory))
    directory = random_checkpoint(family, output_directory, d_model=32, d_ff=64, num_heads=2, num_layers=2)
    return find_checkpoint(str(directory))
