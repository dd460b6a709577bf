"""What the lake holds of them."""
