"""Delta, Parquet and CSV inputs as snapshots that workers read in parallel."""
