"""From a batch of histories to quantile forecasts: ensembles, model inputs and post-processing."""
