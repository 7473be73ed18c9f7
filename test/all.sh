#!/usr/bin/env bash
# Runs every test, and ends with a list of those that were skipped, and why.
set -euo pipefail
cd "$(dirname "$0")/.."

SKIPPED=$(mktemp)
export SKIPPED
finish() {
  if [ -s "$SKIPPED" ]; then
    echo "These did not run:"
    sort -u "$SKIPPED"
  else
    echo "Nothing that was reached was skipped."
  fi
  rm -f "$SKIPPED"
}
trap finish EXIT

make --no-print-directory unit e2e e2e-release
