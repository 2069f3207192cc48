"""Tables and labels to arrays and back."""

from bayesgp.data.inputs import Column, Inputs, check_lengths
from bayesgp.data.messages import nearest_names
from bayesgp.data.targets import Target

__all__ = ["Column", "Inputs", "Target", "check_lengths", "nearest_names"]
