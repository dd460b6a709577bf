"""How the lake changes. A log decides each version, and a journal makes several files change together."""
