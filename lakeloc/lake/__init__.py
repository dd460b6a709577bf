"""Where things live: datasets, models, tables and work in progress."""
