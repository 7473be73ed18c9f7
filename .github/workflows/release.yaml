name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: write
  packages: write
  id-token: write # cosign signs with the workflow's identity.
jobs:
  release:
    runs-on: ubuntu-latest
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod, cache: false} # A release uses nothing that another workflow has stored.
    - uses: mamba-org/setup-micromamba@v2
    - uses: docker/login-action@v3
      with:
        registry: ghcr.io
        username: ${{ github.actor }}
        password: ${{ github.token }}
    - run: >-
        make release publish VERSION="$GITHUB_REF_NAME" REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
        BASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      env:
        GH_TOKEN: ${{ github.token }}
