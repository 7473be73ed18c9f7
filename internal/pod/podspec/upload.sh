#!/bin/sh
# Takes the wrapper from whoever attaches, in busybox. The arguments are ARCHITECTURE:SIZE:SHA256 of each archive.
# It answers an empty line with the node's architecture, and then prints how many bytes it has each second.
set -eu
fail() { echo "$*" | tee /dev/termination-log >&2; exit 1; }
cd /wrapper-server-tools
[ ! -x wrapper-server ] || exit 0
# Only the pod's creator uploads, and only once. The next caller replaces a pod that has failed.
[ ! -e upload.tar.gz ] || fail "the upload of the wrapper was cut off"
: >upload.tar.gz
# shellcheck disable=SC3045 # busybox has it
read -r -t 20 _ || fail "nobody came to upload the wrapper"

architecture=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
echo "$architecture"
for archive; do
  [ "${archive%%:*}" != "$architecture" ] || wanted=${archive#*:}
done
[ -n "${wanted:-}" ] || fail "there is no wrapper for $architecture"

idle=0 last=0
while sleep 1; do
  size=$(wc -c <upload.tar.gz)
  echo "$size"
  [ "$size" = "$last" ] || idle=0
  idle=$((idle + 1)) last=$size
  [ $idle -lt 20 ] || exec killall head
done &
head -c "${wanted%:*}" >upload.tar.gz || true
kill $! 2>/dev/null || true
[ "$(sha256sum <upload.tar.gz)" = "${wanted#*:}  -" ] || fail "the upload of the wrapper was cut off, or does not match its checksum"

mkdir upload
tar -xzof upload.tar.gz -C upload wrapper-server/wrapper-server
upload/wrapper-server/wrapper-server copy .
rm -r upload upload.tar.gz
echo "done"
