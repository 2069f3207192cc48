"""A Griffe extension for the site's reference."""

from typing import Any

import griffe


class Examples(griffe.Extension):
    """Our docstrings say "Example", and Griffe shows code as code only under "Examples"."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
