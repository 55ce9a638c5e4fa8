"""The peers (other implementations), each as a function that computes the quantiles of a list of series."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from chronos import BaseChronosPipeline, Chronos2Pipeline

from chronos_dist.limits import DECILES

type Peer = Callable[[list[Any], int, int], None]  # series, horizon, batch size


def load_upstream(model: str | Path, dtype: torch.dtype, device: str) -> Peer:
    pipeline = BaseChronosPipeline.from_pretrained(str(model), dtype=dtype, device_map=device)

    @torch.inference_mode()
    def predict(series: list[Any], horizon: int, batch_size: int) -> None:
        if isinstance(pipeline, Chronos2Pipeline):
            pipeline.predict_quantiles(series, horizon, list(DECILES), batch_size=batch_size)
            return
        for start in range(0, len(series), batch_size):
            chunk = series[start : start + batch_size]
            if len(set(map(len, chunk))) == 1:  # a single tensor skips upstream's padding loop
                batch = torch.from_numpy(np.stack(chunk, dtype=np.float32))
            else:
                batch = [torch.from_numpy(values).float() for values in chunk]
            pipeline.predict_quantiles(batch, horizon, list(DECILES))

    return predict


def load_ctranslate2_int8(model: Path, directory: Path) -> Peer:
    import ctranslate2
    from ctranslate2.converters.transformers import T5Loader

    pipeline = BaseChronosPipeline.from_pretrained(str(model))
    vocabulary = [str(token) for token in range(pipeline.model.config.n_tokens)]
    spec = T5Loader().get_model_spec(pipeline.inner_model)
    spec.register_source_vocabulary(vocabulary)
    spec.register_target_vocabulary(vocabulary)
    spec.config.bos_token = spec.config.decoder_start_token = spec.config.unk_token = "0"
    spec.config.eos_token = "1"
    spec.validate()
    spec.optimize("int8")
    directory.mkdir(exist_ok=True)
    spec.save(str(directory))
    thread_count = torch.get_num_threads()
    translator = ctranslate2.Translator(
        str(directory), compute_type="int8", inter_threads=thread_count, intra_threads=1
    )
    torch.set_num_threads(thread_count)  # CTranslate2 has set OpenMP's thread count, which torch shares

    def predict(series: list[Any], horizon: int, batch_size: int) -> None:
        tokens, _, scale = pipeline.tokenizer.context_input_transform(torch.from_numpy(np.stack(series)).float())
        results = translator.translate_batch(
            [[vocabulary[token] for token in series_tokens] for series_tokens in tokens.tolist()],
            max_batch_size=batch_size,
            beam_size=1,
            num_hypotheses=20,
            sampling_topk=50,
            min_decoding_length=horizon,
            max_decoding_length=horizon,
        )
        sampled_tokens = torch.tensor([[list(map(int, path)) for path in result.hypotheses] for result in results])
        pipeline.tokenizer.output_transform(sampled_tokens, scale).quantile(torch.tensor(DECILES), dim=1)

    return predict
