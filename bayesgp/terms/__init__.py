"""The kinds of term that t is a sum of, and the representations of K that are made of them."""

from bayesgp.terms.base import Representation
from bayesgp.terms.dense import Dense
from bayesgp.terms.hilbert import Hilbert
from bayesgp.terms.inducing import InducingPoints
from bayesgp.terms.markov import StateSpace
from bayesgp.terms.nystrom import Nystrom
from bayesgp.terms.sparse_sum import SparseSum
from bayesgp.terms.vecchia import Vecchia

__all__ = ["Dense", "Hilbert", "InducingPoints", "Nystrom", "Representation", "SparseSum", "StateSpace", "Vecchia"]
