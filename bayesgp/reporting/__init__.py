"""One page that says whether the cheap answer is enough, and shows why."""

from bayesgp.reporting.analysis import analyse
from bayesgp.reporting.result import Report, report

__all__ = ["Report", "analyse", "report"]
