"""HTML reports: one file each, with nothing loaded from elsewhere."""

from metier.reports.evaluation import write_report

__all__ = ["write_report"]
