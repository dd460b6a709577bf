"""The lake: datasets, models, tables of results and work in progress."""
