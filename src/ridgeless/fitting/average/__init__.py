"""An average of unlike kernel machines, for the features of a table."""
