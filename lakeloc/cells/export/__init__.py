"""A result of cells as a file: h5ad, CSV or R's data frame."""
