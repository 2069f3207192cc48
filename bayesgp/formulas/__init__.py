"""Formulas: a short way to write a kernel that is a sum of named terms."""

from bayesgp.formulas.specification import (
    checked_response,
    columns_in,
    complete_rows,
    formula,
    response,
    settle,
    settle_again,
)

__all__ = ["checked_response", "columns_in", "complete_rows", "formula", "response", "settle", "settle_again"]
