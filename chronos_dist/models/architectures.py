"""The configs of the five Chronos-T5 sizes and of LaT-PFN, for training from scratch."""

from typing import Any

# (d_model, d_ff, head count, layer count of each stack)
T5_SIZES = {
    "t5-tiny": (256, 1024, 4, 4),
    "t5-mini": (384, 1536, 8, 4),
    "t5-small": (512, 2048, 8, 6),
    "t5-base": (768, 3072, 12, 12),
    "t5-large": (1024, 4096, 16, 24),
}

# (d_model, d_ff, head count, layer count of each stack, context length, example count of an episode)
LAT_PFN_SIZES = {
    "lat-pfn-small": (48, 96, 2, 3, 28, 24),
    "lat-pfn-paper": (512, 1024, 4, 3, 180, 12),
}
LAT_PFN_PIPELINE_CLASS = "LatPfn"  # identifies the family in a config; chronos-forecasting has no such class


def build_lat_pfn_config(
    d_model: int, d_ff: int, head_count: int, layer_count: int, context_length: int, example_count: int, horizon: int
) -> dict[str, Any]:
    return {
        "d_model": d_model,
        "d_ff": d_ff,
        "num_heads": head_count,
        "d_kv": d_model // head_count,
        "num_layers": layer_count,
        "chronos_pipeline_class": LAT_PFN_PIPELINE_CLASS,
        "chronos_config": {"context_length": context_length, "prediction_length": horizon, "examples": example_count},
    }


def build_stack_config(
    d_model: int, d_ff: int, head_count: int, layer_count: int, head_dim: int = 64
) -> dict[str, Any]:
    """Returns the config keys that describe a T5 encoder and decoder."""
    return {
        "model_type": "t5",
        "d_model": d_model,
        "d_ff": d_ff,
        "d_kv": head_dim,
        "num_heads": head_count,
        "num_layers": layer_count,
        "num_decoder_layers": layer_count,
        "feed_forward_proj": "relu",
        "decoder_start_token_id": 0,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "dropout_rate": 0.0,
    }


def build_t5_config(
    base_config: dict[str, Any], vocabulary_size: int = 4096, context_length: int = 512, horizon: int = 64
) -> dict[str, Any]:
    """Returns `base_config`, which describes the encoder and decoder, with Chronos-T5's settings added."""
    chronos_config = {
        "tokenizer_class": "MeanScaleUniformBins",
        "tokenizer_kwargs": {"low_limit": -15.0, "high_limit": 15.0},
        "model_type": "seq2seq",
        "context_length": context_length,
        "prediction_length": horizon,
        "n_tokens": vocabulary_size,
        "n_special_tokens": 2,
        "pad_token_id": 0,
        "eos_token_id": 1,
        "use_eos_token": True,
        "num_samples": 20,
        "temperature": 1.0,
        "top_k": 50,
        "top_p": 1.0,
    }
    return base_config | {
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": vocabulary_size,
        "chronos_config": chronos_config,
    }
