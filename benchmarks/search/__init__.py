"""The report against four obvious models, in held-out log score."""
