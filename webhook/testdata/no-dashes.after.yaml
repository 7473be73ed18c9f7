refused: |-
  the pod breaks the function contract:
    point 4: spec.containers[0].args: "/fn" is no flag of the wrapper's, and does not follow "--"; put "--" before the function's program
