#!/usr/bin/env bash
# Is `go test`. With SKIPPED naming a file, it also notes there each test that is skipped, and why.
set -euo pipefail

if [ "$1" = -race ]; then
  export CGO_ENABLED=1
  if ! command -v "$(go env CC)" >/dev/null && [ "${CI:-}" != true ]; then
    echo "SKIPPED: the race detector, which needs a C compiler." | tee -a "${SKIPPED:-/dev/null}" >&2
    exit 0
  fi
fi
[ -n "${SKIPPED:-}" ] || exec go test "$@"

events=$(mktemp)
trap 'rm -f "$events"' EXIT
gotestsum=(env CGO_ENABLED=0 go run gotest.tools/gotestsum@v1.13.0)
"${gotestsum[@]}" --format standard-quiet --hide-summary skipped --jsonfile "$events" --raw-command -- \
  env CGO_ENABLED="${CGO_ENABLED:-0}" go test -json "$@"
# Each is a line with the test's name, and its reason on the lines below.
"${gotestsum[@]}" --format none --raw-command -- cat "$events" |
  awk '/^=== SKIP:/ { name = $3 " " $4; next } name && /^ / { $1 = ""; print "SKIPPED: " name ":" $0; name = "" }' >>"$SKIPPED"
