"""Models without pretrained weights."""
