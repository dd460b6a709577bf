"""The benchmarks that write docs/benchmarks/images.md."""
