"""The registry of trained models and backtest fits, stored as immutable versions."""
