"""The self-contained HTML report of an output directory, and plain-text tables for the command line."""
