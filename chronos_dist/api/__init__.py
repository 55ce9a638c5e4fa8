"""Forecasts of arrays, data frames and Spark DataFrames, returned to the caller instead of published."""
