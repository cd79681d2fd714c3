"""The product K(X, Z) @ V, without ever holding K."""
