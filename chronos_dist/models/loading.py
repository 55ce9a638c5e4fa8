"""Loads a checkpoint as a trainable network, or as a frozen model for inference."""

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from chronos_dist.errors import InputError
from chronos_dist.models.allocator import retain_freed_memory
from chronos_dist.models.baselines.analogs import AnalogBaseline
from chronos_dist.models.baselines.naive import NaiveBaseline
from chronos_dist.models.baselines.statistical import StatisticalBaseline
from chronos_dist.models.checkpoint import Checkpoint, list_weight_files
from chronos_dist.models.families.bolt import Bolt
from chronos_dist.models.families.chronos2 import Chronos2
from chronos_dist.models.families.delegated import load_delegated_model
from chronos_dist.models.families.lat_pfn import LatPfn
from chronos_dist.models.families.t5 import T5
from chronos_dist.models.precision import create_linear_factory
from chronos_dist.models.protocol import Model
from chronos_dist.models.sources import ANALOG_BASELINE, NAIVE_COSTS, Baseline, ModelSource

type TrainableNetwork = T5 | Bolt | Chronos2 | LatPfn
EMBEDDING_ALIASES = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
LM_HEAD_WEIGHT = "lm_head.weight"


def load_network(checkpoint: Checkpoint) -> TrainableNetwork:
    """Returns the trainable network, in float32 on the CPU."""
    weights = _read_weights(checkpoint)
    try:
        with torch.device("meta"):
            network = _build_network(checkpoint, has_lm_head=LM_HEAD_WEIGHT in weights)
    except KeyError as error:
        raise InputError(
            f"model '{checkpoint.name}' lacks the setting {error} in its config. Download it again."
        ) from None
    _validate_weights(checkpoint.name, weights, network.state_dict())
    network.load_state_dict(weights, assign=True)
    return network


def load_model(source: ModelSource, device: torch.device, precision: str) -> Model:
    """Returns a baseline, or a checkpoint's network frozen for inference on `device` in `precision`."""
    if source == ANALOG_BASELINE:
        return AnalogBaseline()
    if isinstance(source, Baseline):
        if source.name in NAIVE_COSTS:
            return NaiveBaseline(is_seasonal=source.name != "naive")
        return StatisticalBaseline(source.name)
    if source.is_delegated:
        return load_delegated_model(source, device, precision)
    if device.type == "cpu":
        retain_freed_memory()
    network = load_network(source).to(device)
    with torch.no_grad():
        network.freeze(create_linear_factory(precision, device))
    return network


def _build_network(checkpoint: Checkpoint, has_lm_head: bool) -> TrainableNetwork:
    config = checkpoint.config
    match checkpoint.family:
        case "t5":
            return T5(config, has_tied_embeddings=not has_lm_head and config.get("tie_word_embeddings", True))
        case "lat-pfn":
            return LatPfn(config)
        case "bolt":
            return Bolt(config)
        case _:
            return Chronos2(config)


def _read_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    try:
        shards = [load_file(file) for file in list_weight_files(checkpoint.fetch_directory())]
    except SafetensorError as error:
        raise InputError(
            f"the weights of model '{checkpoint.name}' are corrupt ({error}). Download them again."
        ) from None
    weights = {name: tensor.float() for shard in shards for name, tensor in shard.items()}

    # Some checkpoints store the shared embedding under each of its aliases.
    aliases = list(EMBEDDING_ALIASES)
    if checkpoint.config.get("tie_word_embeddings", True):
        aliases.append(LM_HEAD_WEIGHT)
    for alias in aliases:
        if alias in weights:
            shared_weight = weights.setdefault("shared.weight", weights[alias])
            if torch.equal(shared_weight, weights[alias]):
                del weights[alias]
    return weights


def _validate_weights(model_name: str, weights: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    common_names = weights.keys() & expected.keys()
    names_by_problem = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": weights.keys() - expected.keys(),
        "with the wrong shape": {name for name in common_names if weights[name].shape != expected[name].shape},
    }
    problems = [f"{len(names)} {problem}, such as {min(names)}" for problem, names in names_by_problem.items() if names]
    if problems:
        raise InputError(
            f"the weights of model '{model_name}' don't match its config: {'; '.join(problems)}. "
            "Download or save the checkpoint again."
        )
