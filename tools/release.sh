#!/usr/bin/env bash
# Adds the Helm chart and an SBOM to the files of `make dist`, and signs the checksums of them all.
# cosign signs with the workflow's identity, or with the key file that COSIGN_KEY names.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$1 dist=$2

echo "$version" >manifests/chart/VERSION
helm package manifests/chart --version "${version#v}" --app-version "$version" --destination "$dist"
SYFT_CHECK_FOR_APP_UPDATE=false syft scan dir:.cache/linux --quiet --source-name fnrunner --source-version "$version" \
  --output "spdx-json=$dist/fnrunner.spdx.json"

cd "$dist"
sha256sum -- *.tar.gz "fnrunner-${version#v}.tgz" fnrunner.yaml fnrunner.spdx.json >checksums.txt
cosign sign-blob --yes ${COSIGN_KEY:+--key "$COSIGN_KEY"} --bundle checksums.txt.sigstore.json checksums.txt
