"""LTTCalibrator and learn_then_test, and the bases that the other estimators share."""
