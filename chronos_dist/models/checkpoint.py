"""Finds a checkpoint by hub id or directory, pins its revision and detects its family, without importing torch."""

import hashlib
import json
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from safetensors import safe_open

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.models.architectures import LAT_PFN_PIPELINE_CLASS
from chronos_dist.storage.location import Location

DEFAULT_MODEL = "amazon/chronos-2"
DEFAULT_CONTEXT_LENGTH = 512
DENSE_LEVEL_COUNT = 105  # of the families that predict a distribution instead of a fixed set of quantiles
CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
PATCH_SIZE = 16  # of the released patch-based models; used for cost estimates only
PATCHED_SPEEDUP = 2.5  # per operation, relative to T5, whose decoder multiplies small matrices and never uses int8
type Family = Literal["t5", "bolt", "chronos-2", "chronos-3", "decoder-only", "lat-pfn"]
FAMILY_BY_PIPELINE_CLASS: dict[str, Family] = {
    "ChronosPipeline": "t5",
    "ChronosBoltPipeline": "bolt",
    "Chronos2Pipeline": "chronos-2",
    "Chronos3Pipeline": "chronos-3",
    LAT_PFN_PIPELINE_CLASS: "lat-pfn",
}


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str  # the hub commit, or a digest of the directory's files
    family: Family
    config: dict[str, Any]
    local_directory: Path | None  # None for a hub model, which each machine downloads into its cache
    weight_bytes: int
    remote_location: Location | None = None  # a directory in an object store, which each machine copies
    learned_until: datetime | None = None  # the last period of the catalog that it was trained or validated on

    def resolve_context_length(self, requested_length: int | None) -> int:
        """Returns the context length to use: `requested_length` or the default, capped at the model's maximum."""
        return min(requested_length or DEFAULT_CONTEXT_LENGTH, int(self.config["chronos_config"]["context_length"]))

    @property
    def native_horizon(self) -> int:
        """The number of steps that the model forecasts in one pass."""
        chronos_config = self.config["chronos_config"]
        if chronos_config.get("prediction_length"):
            return int(chronos_config["prediction_length"])
        return int(chronos_config.get("max_output_patches", 1) * chronos_config["output_patch_size"])

    @property
    def native_level_count(self) -> int:
        """The approximate number of values that the model returns per step, for sizing shards."""
        return len(self.config["chronos_config"].get("quantiles", ())) or DENSE_LEVEL_COUNT

    @property
    def supports_covariates(self) -> bool:
        return self.family in ("chronos-2", "chronos-3")

    @property
    def requires_examples(self) -> bool:
        return self.family == "lat-pfn"

    @property
    def is_delegated(self) -> bool:
        """Whether the `chronos-forecasting` package runs the model."""
        return self.family in ("chronos-3", "decoder-only")

    def estimate_operations(self, context_length: int, variate_count: int, horizon: int, sample_count: int) -> float:
        """Estimates the cost of one series, as the number of multiplications that T5 does in the same time."""
        parameter_count = self.weight_bytes / 4
        if self.family in ("t5", "decoder-only"):
            return parameter_count * variate_count * (context_length + sample_count * horizon)
        return parameter_count * variate_count * (context_length + horizon) / PATCH_SIZE / PATCHED_SPEEDUP

    def read_weight_names(self) -> set[str]:
        names: set[str] = set()
        for file in list_weight_files(self.fetch_directory()):
            names.update(safe_open(file, "numpy").keys())
        return names

    def fetch_directory(self) -> Path:
        """Returns the checkpoint's directory on this machine, after downloading the files if necessary."""
        if self.remote_location is not None:
            return _copy_to_cache(self.remote_location)
        if self.local_directory is None:
            return _download_from_hub(self.name, self.revision)
        if not self.local_directory.is_dir():
            raise InputError(
                f"a worker cannot access the model directory {self.local_directory}. Put it on shared storage."
            )
        return self.local_directory


def list_weight_files(directory: Path) -> list[Path]:
    """Returns the single weights file, or the numbered shards of a large model."""
    if (directory / WEIGHTS_FILE).exists():
        return [directory / WEIGHTS_FILE]
    return sorted(directory.glob("model-*.safetensors"))


def is_local_directory(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """Resolves a local directory or a hub id. `revision` applies to a hub id only."""
    is_local = is_local_directory(name)
    if is_local:
        directory = Path(name).expanduser().resolve()
    elif _is_hub_id(name):
        directory = _download_from_hub(name, revision)
    else:
        raise InputError(
            f"model '{name}' is not a directory. Specify a checkpoint directory, or a hub id like amazon/chronos-2."
        )
    config = _read_config(name, directory)
    weight_files = list_weight_files(directory)
    if not weight_files:
        raise InputError(f"model '{name}' has no {WEIGHTS_FILE}. Only safetensors are loaded; save it in that format.")
    checkpoint = Checkpoint(
        name=name,
        # The hub names a snapshot directory after its commit.
        revision=_hash_files([directory / CONFIG_FILE, *weight_files]) if is_local else directory.name,
        family=detect_family(name, config),
        config=config,
        local_directory=directory if is_local else None,
        weight_bytes=sum(file.stat().st_size for file in weight_files),
    )
    if checkpoint.is_delegated and find_spec("chronos") is None:
        raise InputError(f"model '{name}' needs the chronos-forecasting package: pip install 'chronos-dist[chronos]'")
    return checkpoint


def find_stored_checkpoint(name: str, location: Location) -> Checkpoint:
    """Resolves the checkpoint in `location`, which is a local directory or a prefix in an object store."""
    if not (location.require_accessible() / CONFIG_FILE).exists():
        raise InputError(f"model '{name}' has no {CONFIG_FILE} in {location}. Specify a checkpoint directory.")
    if location.store:
        return replace(find_checkpoint(str(_copy_to_cache(location))), name=name, remote_location=location)
    return replace(find_checkpoint(location.name), name=name)


def detect_family(name: str, config: dict[str, Any]) -> Family:
    """Returns the model family of `config`, and raises InputError if the architecture is not supported."""
    pipeline_class = config.get("chronos_pipeline_class", "ChronosPipeline")
    if pipeline_class not in FAMILY_BY_PIPELINE_CLASS:
        raise InputError(
            f"model '{name}' has an unknown chronos_pipeline_class, {pipeline_class}. Use Chronos-T5, -Bolt, -2 or -3."
        )
    if config["chronos_config"].get("model_type") == "causal":
        return "decoder-only"
    family = FAMILY_BY_PIPELINE_CLASS[pipeline_class]
    if family in ("t5", "bolt", "chronos-2"):
        feature = _find_unsupported_feature(config)
        if feature is not None:
            raise InputError(f"model '{name}' uses {feature}, which no released Chronos does. Use another checkpoint.")
    return family


def _find_unsupported_feature(config: dict[str, Any]) -> str | None:
    chronos_config = config["chronos_config"]
    if config.get("feed_forward_proj", "relu") != "relu":
        return "a feed-forward layer other than ReLU"
    if chronos_config.get("input_patch_stride") != chronos_config.get("input_patch_size"):
        return "overlapping patches"
    if chronos_config.get("tokenizer_class", "MeanScaleUniformBins") != "MeanScaleUniformBins":
        return "a custom tokenizer"
    return None


def _is_hub_id(name: str) -> bool:
    return name.count("/") == 1 and not name.startswith((".", "/", "~"))


def _copy_to_cache(location: Location) -> Path:
    """Copies a checkpoint from an object store into a cache directory keyed by its files' sizes and mtimes."""
    from huggingface_hub import cached_assets_path

    files = {
        name: info
        for name, info in location.list_files().items()
        if "/" not in name and name.endswith((".json", ".safetensors"))
    }
    file_stats = sorted((name, info.size, info.mtime_ns) for name, info in files.items())
    cache_key = hashlib.sha256(repr([str(location), file_stats]).encode()).hexdigest()[:32]
    directory = cached_assets_path("chronos-dist", "models", cache_key)
    cached_names = {file.name for file in directory.iterdir()}
    for name in files.keys() - cached_names:
        Location.parse(str(directory / name)).write((location / name).read())
    return directory


def _download_from_hub(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=["*.json", "*.safetensors"]))
    except (OSError, ValueError) as error:
        raise InputError(
            f"model '{name}' is not a directory and could not be fetched from the Hugging Face hub "
            f"({get_first_line(error)}). Check the name and the network, or specify a checkpoint directory."
        ) from None


def _read_config(name: str, directory: Path) -> dict[str, Any]:
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"model '{name}' has no readable {CONFIG_FILE} ({error}). Specify a checkpoint directory."
        ) from None
    if not isinstance(config, dict) or "context_length" not in config.get("chronos_config", {}):
        raise InputError(f"model '{name}' is not a Chronos checkpoint: its {CONFIG_FILE} has no chronos_config.")
    return config


def _hash_files(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:40]
