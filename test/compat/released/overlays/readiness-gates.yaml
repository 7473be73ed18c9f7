# No call reaches a pod before your controller has set this condition.
readinessGates:
- conditionType: example.com/approved
