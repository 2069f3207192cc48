"""Formulas: a short way to write a kernel that is a sum of named terms."""

from bayesgp.formulas.specification import formula, response, settle

__all__ = ["formula", "response", "settle"]
