"""What is read from a posterior: predictions, terms, coefficients and slopes."""
