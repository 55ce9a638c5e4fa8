"""Temperature, top-k and top-p filtering of logits, and inverse transform sampling."""

import torch
from torch import Tensor

GROUP_SIZE = 8  # tokens per group in the two-level top-k selection
MAX_PACKED_VOCABULARY = 2**16  # a bfloat16 converted to float32 has 16 unused low bits


def select_candidates(logits: Tensor, temperature: float, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """Returns the top-k token ids in ascending order, and their probabilities after temperature and top-p.

    With ascending ids, a rounding error can change a sampled token only to an adjacent candidate.
    """
    vocabulary_size = logits.shape[-1]
    if 0 < top_k < vocabulary_size:
        token_ids = _select_top_k(logits, top_k).sort().values
        logits = logits.gather(-1, token_ids)
    else:
        token_ids = torch.arange(vocabulary_size, device=logits.device).expand_as(logits)
    probabilities = (logits.float() / temperature).softmax(-1)
    if top_p < 1:
        probabilities = _apply_top_p(probabilities, top_p)
    return token_ids, probabilities


def invert_cdf(weights: Tensor, levels: Tensor) -> Tensor:
    """Returns, for each level in [0, 1), the first index where the normalized cumulative `weights` exceed it."""
    cumulative = weights.cumsum(-1)
    return torch.searchsorted(cumulative, levels * cumulative[..., -1:], right=True).clamp_(max=weights.shape[-1] - 1)


def _select_top_k(logits: Tensor, top_k: int) -> Tensor:
    """Returns the token ids of the `top_k` largest logits, in arbitrary order."""
    vocabulary_size = logits.shape[-1]
    group_count, remainder = divmod(vocabulary_size, GROUP_SIZE)
    is_packable = logits.is_cpu and logits.dtype == torch.bfloat16 and vocabulary_size <= MAX_PACKED_VOCABULARY
    if not is_packable or remainder or top_k > group_count:
        return logits.topk(top_k, sorted=False).indices

    # torch.topk would take a fifth of a decoding step. NumPy's vectorized partition is faster but returns no indices,
    # so each token id is packed into the unused bits of its logit.
    packed = logits.float()
    packed.view(torch.int32).bitwise_or_(torch.arange(vocabulary_size, dtype=torch.int32))
    packed = packed.unflatten(-1, (GROUP_SIZE, group_count))
    # The top-k tokens lie in the k groups with the largest maxima.
    group_indices = _unpack_top_k_ids(packed.amax(-2), top_k) % group_count
    finalists = packed.gather(-1, group_indices[..., None, :].expand(*packed.shape[:-1], top_k))
    return _unpack_top_k_ids(finalists.flatten(-2), top_k)


def _unpack_top_k_ids(packed: Tensor, top_k: int) -> Tensor:
    """Partitions `packed` in place, and returns the token ids of its `top_k` largest entries."""
    packed.numpy().partition(-top_k)
    return (packed[..., -top_k:].view(torch.int32) & 0xFFFF).long()


def _apply_top_p(probabilities: Tensor, top_p: float) -> Tensor:
    """Keeps the smallest set of tokens whose total probability reaches `top_p`, and renormalizes."""
    descending, sort_indices = probabilities.sort(descending=True)
    nucleus = descending.masked_fill(descending.cumsum(-1) - descending >= top_p, 0.0)
    return torch.empty_like(nucleus).scatter_(-1, sort_indices, nucleus / nucleus.sum(-1, keepdim=True))
