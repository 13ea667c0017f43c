"""Accuracy and calibration of a coder on labelled rows."""
