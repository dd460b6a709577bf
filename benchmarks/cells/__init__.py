"""The benchmarks that write docs/benchmarks/cells.md and quality.md."""
