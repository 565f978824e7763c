"""LTTCalibrator, and what it alone uses."""
