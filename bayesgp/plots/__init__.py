"""Matplotlib figures: each view that a fit has, and the drawing of plain arrays behind it."""
