"""Users' files become values and metadata."""
