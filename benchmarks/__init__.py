"""Timings of proficio beside its peers. Run `python -m benchmarks --help`."""
