"""Stains, nuclei and cells, measured in pixels."""
