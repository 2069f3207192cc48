"""Judges fits: contrast, evidence, leave-one-out, comparison and calibration."""
