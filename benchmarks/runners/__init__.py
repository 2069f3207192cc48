"""One module a sampler. Each has `sample(problem, settings) -> Run`, and does its imports before any clock starts."""
