"""A model to play with in a notebook."""

from bayesgp.teaching.explorer import Explorer, explore

__all__ = ["Explorer", "explore"]
