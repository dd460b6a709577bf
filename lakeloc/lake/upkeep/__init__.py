"""Removing and merging what the lake no longer needs."""
