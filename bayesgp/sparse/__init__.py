"""The Cholesky factorisation of a sparse matrix: its plan, the factor, and the inverse on its pattern."""
