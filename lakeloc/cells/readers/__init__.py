"""Readers of expression files, one module for each format."""
