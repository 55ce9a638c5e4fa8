"""The stages from a shard of rows to output tables, and the pipelines that are composed of them."""
