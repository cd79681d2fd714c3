"""A fitted model as one frozen value, and its parts.

Three kinds of array recur, all with a row for each example:

- *Features* are what the function takes.
- *Scores* are what it gives, of shape (n_rows, n_columns). A fit aims them at the target's columns.
- *Outputs* are what they mean: each target's value, or each class's share, of shape (n_rows, n_outputs).
"""
