"""The search for a model of a table."""

from bayesgp.selection.record import Record, Step

__all__ = ["Record", "Step"]
