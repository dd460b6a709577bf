"""What the lake stores, and how it is read: manifests, cards, footers and the tables' columns."""
