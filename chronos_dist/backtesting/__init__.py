"""Forecasts from earlier origins, scored against the actual sales."""
