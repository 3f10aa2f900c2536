"""Compare stored runs: a page, figures and tables. Nothing here imports torch."""

from torchrl_ext.reports.page import Report, report

__all__ = ["Report", "report"]
