"""In a checkout, makes the top-level folder `models/` this package. A wheel holds that folder here instead."""

import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy and lint-imports know the folder by its own name
    from models import *  # noqa: F403
    from models import __all__ as __all__
else:
    _FOLDER = Path(__file__).parents[2] / "models"
    __path__ = [str(_FOLDER)]
    SourceFileLoader(__name__, str(_FOLDER / "__init__.py")).exec_module(sys.modules[__name__])
