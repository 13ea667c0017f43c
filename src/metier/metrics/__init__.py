"""Ranking metrics, intervals and calibration over plain arrays."""
