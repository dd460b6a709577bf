"""Gene names: recognising them, and matching them to a model's."""
