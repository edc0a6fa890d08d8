"""The report: functions of stored tables. It imports neither torch nor the training code."""
