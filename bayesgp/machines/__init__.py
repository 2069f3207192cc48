"""Kernel machines to set beside the full GP. Each returns a `Fit`, and predicts as one."""

from bayesgp.machines.relevance import rvm

__all__ = ["rvm"]
