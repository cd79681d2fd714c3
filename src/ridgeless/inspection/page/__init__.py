"""The page of `ridgeless report`. The modules find its numbers, and the templates hold its words."""
