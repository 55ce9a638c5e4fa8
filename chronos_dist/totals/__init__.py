"""Demand summed over periods, lead times and hierarchy levels."""
