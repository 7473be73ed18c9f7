refused: |-
  the pod breaks the function contract:
    point 2: spec.containers[0].args: the wrapper has no flag "--strict"; its flags are --port, --max-request-body-size, --verbosity; the function's own go after "--" and its program
