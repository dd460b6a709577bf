"""Stored models: the lake's own, exported ones, and those that ship."""
