"""Execution engines, which map a function over tasks. They contain no forecasting logic."""
