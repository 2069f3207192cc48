"""Gaussian-process models with any noise."""
