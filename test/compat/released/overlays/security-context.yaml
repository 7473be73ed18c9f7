# Runs the function as another user than nobody.
securityContext:
  runAsUser: 2000
  runAsGroup: 3000
