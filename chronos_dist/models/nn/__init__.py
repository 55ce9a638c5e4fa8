"""The T5-style layers that the model families share.

Submodule and parameter names are the state_dict keys of the checkpoints. `freeze` converts a loaded layer to its
inference form: norm weights are folded into the next matrix, and matrices are fused and prepacked.
"""
