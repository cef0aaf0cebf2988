"""The HTML page that each fit writes about itself."""

from cps_train.report.page import write_report

__all__ = ["write_report"]
