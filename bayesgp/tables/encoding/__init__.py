"""Tables and labels to arrays, and back."""

from bayesgp.tables.encoding.holdout import guess_kind, split
from bayesgp.tables.encoding.inputs import Column, Inputs, check_lengths
from bayesgp.tables.encoding.targets import Target

__all__ = ["Column", "Inputs", "Target", "check_lengths", "guess_kind", "split"]
