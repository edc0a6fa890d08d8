"""The report: functions of stored tables. It imports neither torch nor the training code."""

from trunclab.analysis.sequential import wanted_seeds

__all__ = ["wanted_seeds"]
