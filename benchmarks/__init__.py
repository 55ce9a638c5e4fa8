"""Speed and accuracy compared with other implementations. Run `python -m benchmarks --help`."""
