"""Published predictions as exports and as sections of the report."""
