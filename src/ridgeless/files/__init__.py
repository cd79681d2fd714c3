"""Read the user's files."""
