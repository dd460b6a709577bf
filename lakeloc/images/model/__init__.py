"""The network, its loss and its settings. They need only torch, timm and numpy."""
