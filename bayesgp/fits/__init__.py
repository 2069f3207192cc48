"""`Fit`, the user's view of a posterior: its tables, its printed form, and its loading from a file."""

from bayesgp.fits.fit import Fit

__all__ = ["Fit"]
