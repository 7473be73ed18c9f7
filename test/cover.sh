#!/usr/bin/env bash
# Prints the share of each package's statements that the tests outside test/e2e run. The profile stays in .cache/cover.out.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
mkdir -p .cache
mapfile -t packages < <(go list ./... | grep -v "^$(go list -m)/test/")
go test -coverpkg="$(IFS=,; echo "${packages[*]}")" -coverprofile .cache/cover.out "${packages[@]}" | sed 's/coverage: .*//' || status=$?
# Each test binary lists every block, so a block counts once, as covered if any of them ran it.
awk -v module="$(go list -m)/" '
  NR > 1 { size[$1] = $2; if ($3 > 0) ran[$1] = 1 }
  END {
    for (block in size) {
      package = substr(block, length(module) + 1)
      sub(/\/[^\/]*$/, "", package)
      all[package] += size[block]; all["total"] += size[block]
      if (block in ran) { covered[package] += size[block]; covered["total"] += size[block] }
    }
    for (package in all) printf "%5.1f%% of %5d  %s\n", 100 * covered[package] / all[package], all[package], package
  }' .cache/cover.out | sort -n
exit "$status"
