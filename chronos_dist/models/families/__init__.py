"""One module for each model family, with its tokenizer or patching."""
