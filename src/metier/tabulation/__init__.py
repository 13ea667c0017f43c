"""Counts and shares by occupation, with corrections from an audit sample."""

from metier.tabulation.api import draw_audit, tabulate

__all__ = ["draw_audit", "tabulate"]
