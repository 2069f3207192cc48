"""Benchmarks of the structured representations, each beside the strongest peer."""
