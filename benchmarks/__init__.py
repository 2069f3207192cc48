"""Benchmarks of bayesgp beside its peers. Run them from the root of the repository."""
