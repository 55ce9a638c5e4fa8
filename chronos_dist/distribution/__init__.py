"""Predictive distributions: quantile functions, ensembles, calibration and joint sample paths."""
