"""Forecasts for new series, from the sales of similar earlier series (analogs)."""
