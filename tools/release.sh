#!/usr/bin/env bash
# Adds the Helm chart and an SBOM to the files of `make dist`, and signs the checksums of them all.
# cosign signs with the workflow's identity, or with the key file that COSIGN_KEY names.
# Either way, it records the signature in Sigstore's public log.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1 dist=$2

echo "$version" >manifests/chart/VERSION
helm package manifests/chart --version "${version#v}" --app-version "$version" --destination "$dist"

# The SBOM covers the plugin of each archive, since each system links other modules, and the programs of the images.
programs=$(mktemp -d)
trap 'rm -rf "$programs"' EXIT
for archive in "$dist"/*.tar.gz; do
  dir=$programs/$(basename "$archive" .tar.gz)
  mkdir "$dir"
  tar -xzf "$archive" -C "$dir" --exclude fnrunner-images
done
cp -R .cache/linux "$programs/images"
rm -f "$programs"/images/*/kubectl-fnrunner
SYFT_CHECK_FOR_APP_UPDATE=false syft scan "dir:$programs" --quiet --source-name fnrunner --source-version "$version" \
  --output "spdx-json=$dist/fnrunner.spdx.json"

(cd "$dist" && sha256sum -- *.tar.gz "fnrunner-${version#v}.tgz" fnrunner.yaml fnrunner.spdx.json >checksums.txt)
cosign sign-blob --yes ${COSIGN_KEY:+--key "$COSIGN_KEY"} --bundle "$dist/checksums.txt.sigstore.json" "$dist/checksums.txt"
