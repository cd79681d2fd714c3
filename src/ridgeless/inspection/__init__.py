"""How far to trust a model, and why it predicts what it does. All of it works on a `Subject` (see subject.py)."""
