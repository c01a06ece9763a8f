"""One layer, or one family of layers, per module."""
