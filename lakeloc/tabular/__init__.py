"""Users' tables and the conditions that filter rows."""
