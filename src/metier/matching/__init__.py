"""Scores from a taxonomy's own text, with no training."""
