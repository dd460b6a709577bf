"""Reading the tables back: SQL, composition, export."""
