"""The benchmarks that write docs/benchmarks/speed.md."""
