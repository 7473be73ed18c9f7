name: test
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
defaults:
  run:
    shell: bash
jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - uses: mamba-org/setup-micromamba@v2
    - run: make lint vulncheck
  unit:
    strategy:
      fail-fast: false
      matrix:
        include:
        # conda-forge's etcd and kube-apiserver serve the Linux job, so the others run the tests that need neither.
        - {os: ubuntu-latest, target: unit}
        - {os: macos-latest, target: quick}
        - {os: windows-latest, target: quick}
    runs-on: ${{ matrix.os }}
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - if: matrix.target == 'unit'
      uses: mamba-org/setup-micromamba@v2
    - run: make ${{ matrix.target }}
      env:
        CI: ${{ matrix.target == 'unit' }}
  demo:
    strategy:
      fail-fast: false
      matrix:
        kubernetes: [v1.30.13, v1.31.9, v1.32.5, v1.33.1, v1.34.0, v1.35.0, v1.36.1]
    runs-on: ubuntu-latest
    steps:
    - uses: actions/checkout@v4
    - uses: actions/setup-go@v5
      with: {go-version-file: go.mod}
    - uses: helm/kind-action@v1
      with:
        version: v0.32.0
        cluster_name: demo
        node_image: kindest/node:${{ matrix.kubernetes }}
        registry: true
    - run: make demo-kind KIND_NODE=demo-control-plane
