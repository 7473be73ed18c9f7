#!/usr/bin/env bash
# Fails if the exported Go API has changed in a way that breaks a program written for the last release.
set -euo pipefail
cd "$(dirname "$0")/../.."

apidiff=(go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5 -m)
module=$(go list -m)
released=$(test/compat/released.sh)
[ -s "$released/api" ] || (cd "$released" && "${apidiff[@]}" -w api "$module")
# apidiff exits 0 whatever it finds, and names the internal packages that it passes over on stderr.
report=$("${apidiff[@]}" -incompatible "$released/api" "$module" 2> >(grep -v '^Ignoring internal package' >&2))
if [ -n "$report" ]; then
  printf 'FAIL: these changes break the released Go API:\n%s\n' "$report" >&2
  exit 1
fi
printf 'ok  \tthe released Go API\n'
