refused: |-
  the pod breaks the function contract:
    point 4: spec.containers[0].args: "/fn" is not a flag of the wrapper, and does not follow "--"; put "--" before the function's program
