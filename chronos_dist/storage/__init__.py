"""Input snapshots, staging files, and atomic commits to the output tables."""
