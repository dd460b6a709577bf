"""Measurements, grouped by their page in docs/benchmarks. Run one as `python -m benchmarks.cells.tissues`."""
