"""Kernel machines to set beside the full GP. Each returns a `Fit`, and predicts as one."""

from bayesgp.machines.experts import committee
from bayesgp.machines.greedy import sparse_greedy
from bayesgp.machines.relevance import rvm
from bayesgp.machines.transduction import transduce

__all__ = ["committee", "rvm", "sparse_greedy", "transduce"]
