"""Ground truth, and accuracy metrics computed from sums that merge across shards."""
