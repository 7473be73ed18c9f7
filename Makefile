# One set of flags for every build and test, so that they share Go's cache.
export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath -buildvcs=false

VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null || echo v0.0.0-$$(git rev-parse --short=12 HEAD 2>/dev/null | sed 's/^/g/' | grep . || echo devel))
# The architectures of the servers' images. The wrapper is always built for both, since a laptop's differs from its cluster's.
ARCHS ?= $(if $(filter dist release,$(MAKECMDGOALS)),amd64 arm64,$(shell go env GOARCH))
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64 windows/arm64
BASE_URL ?= https://github.com/kubectl-fnrunner/fnrunner/releases/download/$(VERSION)
DIST ?= dist
FUZZTIME ?= 10m
PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)

BUILD := go build -ldflags '-s -w -X github.com/kubectl-fnrunner/fnrunner/internal/version.Version=$(VERSION)'
PACK = go run ./krew -version '$(VERSION)' -base-url '$(BASE_URL)' -binaries .cache -images .cache/dist/fnrunner-images -out '$(DIST)'
RACE := ./fnruntime ./webhook $(addprefix ./internal/,engine engine/pool evaluator image krm krm/atomicwrite krm/pipeline process runner transport/dial transport/keepconn wrapper)
# These take minutes under the race detector, and give it nothing that other tests do not.
SEQUENTIAL := ^TestGenerated|^TestTooManyValues
LINT := test/tools.sh lint
EXE := $(shell go env GOEXE)

.PHONY: build linux install dist release publish functions demo demo-kind demo-down test quick unit cover fuzz e2e e2e-release bench soak lint vulncheck generate clean

build: linux ## The plugin in bin/, and the images beside it
	$(BUILD) -o bin/ ./cmd/kubectl-fnrunner
	ln -sf kubectl-fnrunner$(EXE) bin/kubectl_complete-fnrunner$(EXE)
	go run ./tools/mkimages bin .cache/linux $(ARCHS)
	echo '$(VERSION)' >manifests/chart/VERSION

linux:
	for arch in $(ARCHS); do GOOS=linux GOARCH=$$arch $(BUILD) -o .cache/linux/$$arch/ ./cmd/fnrunner-all || exit; done
	for arch in amd64 arm64; do GOOS=linux GOARCH=$$arch $(BUILD) -o .cache/linux/$$arch/ ./cmd/wrapper-server || exit; done

install: build ## The plugin in PREFIX/bin, and its images in PREFIX/lib/fnrunner
	rm -rf '$(PREFIX)/lib/fnrunner/fnrunner-images' '$(PREFIX)/lib/fnrunner/kubectl-fnrunner$(EXE)'
	mkdir -p '$(PREFIX)/bin' '$(PREFIX)/lib/fnrunner'
	cp -R bin/kubectl-fnrunner$(EXE) bin/fnrunner-images '$(PREFIX)/lib/fnrunner/'
	chmod -R a+rX '$(PREFIX)/lib/fnrunner'
	for name in kubectl-fnrunner kubectl_complete-fnrunner; do ln -sf ../lib/fnrunner/kubectl-fnrunner$(EXE) '$(PREFIX)/bin/'$$name$(EXE) || exit; done
	@case ":$$PATH:" in *':$(PREFIX)/bin:'*) ;; *) echo 'Add $(PREFIX)/bin to your PATH, so that kubectl finds the plugin.' ;; esac

dist: ## An archive for each of PLATFORMS, checksums and krew's manifest, in DIST
	$(PACK) -check $(PLATFORMS)
	$(MAKE) linux ARCHS='$(ARCHS)'
	go run ./tools/mkimages .cache/dist .cache/linux $(ARCHS)
	for platform in $(PLATFORMS); do GOOS=$${platform%/*} GOARCH=$${platform#*/} $(BUILD) -o .cache/$$platform/ ./cmd/kubectl-fnrunner || exit; done
	rm -f '$(DIST)'/kubectl-fnrunner_*.tar.gz '$(DIST)'/fnrunner-*.tgz '$(DIST)'/fnrunner.spdx.json '$(DIST)'/checksums.txt*
	$(PACK) $(PLATFORMS)

release: dist ## Adds the chart, an SBOM and signed checksums to DIST
	test/tools.sh release tools/release.sh '$(VERSION)' '$(DIST)'

publish: ## Pushes a release's images to REGISTRY, and its files to GitHub
	@test -n '$(REGISTRY)' || { echo 'Set REGISTRY to the repository prefix for the images.' >&2; exit 1; }
	@test -e '$(DIST)/checksums.txt.sigstore.json' -a -e '$(DIST)/fnrunner-$(VERSION:v%=%).tgz' || { echo 'Run make release VERSION=$(VERSION) first.' >&2; exit 1; }
	.cache/$$(go env GOOS)/$$(go env GOARCH)/kubectl-fnrunner install --push-only --images .cache/dist/fnrunner-images --registry '$(REGISTRY)'
	gh release create '$(VERSION)' --verify-tag $(if $(findstring -,$(VERSION)),--prerelease) --notes 'CHANGELOG.md has the changes and the upgrade steps.' '$(DIST)'/*

functions: ## The functions that the demo and the tests push
	for arch in $(ARCHS); do \
	  GOOS=linux GOARCH=$$arch go -C test/functions/catalog build -ldflags '-s -w' -o "$(CURDIR)/.cache/functions/$$arch/" tool || exit; \
	  GOOS=linux GOARCH=$$arch $(BUILD) -o .cache/functions/$$arch/ ./test/functions/probe || exit; \
	done
	$(BUILD) -o .cache/ ./test/functions/push ./examples/filter

demo: ## Run set-namespace in a pod: on a new local cluster, or with REGISTRY=... on the current one
	@test/demo.sh

# The registry has no TLS, which the demo accepts for a private IP address, but not for the name kind-registry.
demo-kind: ## The demo on a kind cluster whose node is KIND_NODE, with a registry in the container kind-registry
	registry=$$(docker inspect --format '{{.NetworkSettings.Networks.kind.IPAddress}}' kind-registry):5000 && \
	  docker exec '$(KIND_NODE)' cp -r /etc/containerd/certs.d/kind-registry:5000 "/etc/containerd/certs.d/$$registry" && \
	  $(MAKE) demo REGISTRY="$$registry"

demo-down: ## Remove the demo's local cluster
	test/cluster/cluster.sh down

test: ## All tests, and then a list of those that were skipped
	@test/all.sh

quick: ## The tests that need no API server and take no time, for after each edit
	@go test -short $$(go list ./... | grep -v test/e2e)

cover: ## Each package's coverage, without the end-to-end tests
	@test/tools.sh test test/cover.sh

fuzz: ## Every fuzz target, each for FUZZTIME
	@test/fuzz.sh $(FUZZTIME)

unit: ## All that needs no root. It also runs the concurrent packages under the race detector.
	@test/tools.sh test test/go-test.sh $$(go list ./... | grep -v test/e2e)
	@test/tools.sh test test/go-test.sh -race -skip '$(SEQUENTIAL)' $(RACE)

e2e: ## The tests that need a cluster; ARGS='-run Name' narrows them
	@test/cluster/with.sh test/e2e/run.sh $(ARGS)

e2e-release: ## Install this platform's archive with krew, and use it on a new cluster
	@E2E_CLUSTER= test/cluster/with.sh test/release.sh

bench: ## Each speed goal beside its baseline; needs dockerd, kpt and GNU time
	@test/cluster/with.sh test/e2e/run.sh -run '^$$' -bench '$(or $(ONLY),.)' -benchtime 1x

soak: ## 20,000 calls or more under faults; then a drain and the loss of a second node
	@E2E_SOAK=1 test/cluster/with.sh test/e2e/run.sh -run '$(or $(ONLY),Soak|Nodes)' -v

lint: ## All linters and type checkers
	go vet ./...
	$(LINT) golangci-lint run
	$(LINT) actionlint
	$(LINT) shellcheck .ci/run $$(git ls-files '*.sh')
	$(LINT) ruff check --no-cache --line-length 120 --extend-select E501 internal/engine/script
	$(LINT) mypy --strict --cache-dir .cache/mypy internal/engine/script/*.py
	$(LINT) eslint --config .ci/eslint.config.mjs internal/engine/script examples

vulncheck: ## Known vulnerabilities in the libraries; needs the network
	go run golang.org/x/vuln/cmd/govulncheck@v1.11.0 ./...

generate: ## docs/commands.md, the plain manifests, and the gRPC code, which needs protoc, protoc-gen-go and protoc-gen-go-grpc
	go test ./plugin -run TestReferenceIsCurrent -update
	go test ./internal/install -run TestPlainManifestsAreCurrent -update
	go generate ./...

clean:
	rm -rf bin dist .cache manifests/chart/VERSION
