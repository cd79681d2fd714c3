"""How far to trust a model, and why it predicts what it does. All of it is functions of a `Model`."""
