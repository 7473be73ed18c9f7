# The PriorityClass must exist.
priorityClassName: functions
