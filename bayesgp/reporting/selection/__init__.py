"""The search for a model of a table."""

from bayesgp.reporting.selection.record import SearchPath, Step

__all__ = ["SearchPath", "Step"]
