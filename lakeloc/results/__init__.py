"""Reading the tables back: SQL, overviews, export."""
