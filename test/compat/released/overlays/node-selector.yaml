# Keeps the pods to one pool of nodes.
nodeSelector:
  example.com/pool: functions
