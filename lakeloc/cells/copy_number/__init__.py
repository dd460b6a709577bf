"""Malignant cells, found in each sample by their gains and losses of chromosome arms."""
