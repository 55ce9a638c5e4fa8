"""Opens a job's input tables, shuffles their rows by series, and describes the catalog."""
