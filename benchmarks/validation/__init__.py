"""Calibration and power checks, each of which passes or fails by a threshold."""
