"""A user's table on its way to the model: from a file to a data frame, and from a data frame to arrays."""
