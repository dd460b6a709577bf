"""The tests that share one Ray cluster of several nodes."""
