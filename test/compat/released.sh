#!/usr/bin/env bash
# Unpacks and builds the last release from git's history, and prints its directory.
set -euo pipefail
cd "$(dirname "$0")/../.."

commit=88c90c8
dir=$PWD/.cache/released/$commit
if [ ! -e "$dir/built" ]; then
  if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "The release $commit is not in this checkout's history; run: git fetch --unshallow" >&2
    exit 1
  fi
  rm -rf "$dir"
  mkdir -p "$dir"
  git archive "$commit" | tar -x -C "$dir"
  make -s -C "$dir" build VERSION="v0.0.0-g$commit" >&2
  touch "$dir/built"
fi
echo "$dir"
