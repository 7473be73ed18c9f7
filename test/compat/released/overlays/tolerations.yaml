# Lets the pods onto nodes with the taint dedicated=functions:NoSchedule.
tolerations:
- key: dedicated
  value: functions
  effect: NoSchedule
