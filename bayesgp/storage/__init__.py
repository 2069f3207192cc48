"""A posterior as ArviZ's groups, and as a file."""
