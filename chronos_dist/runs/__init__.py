"""The plan, metrics, checks and publication of one run."""
