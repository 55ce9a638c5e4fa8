"""Converts a shard's rows into a model batch, handling gaps, stock-outs, closed periods and covariates."""
