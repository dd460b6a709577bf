"""scTransSort: from expression files to cell types."""
