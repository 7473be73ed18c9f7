version: "2"
linters:
  enable: [bodyclose, depguard, errorlint, lll, misspell, nilerr, noctx, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        # The layers of docs/architecture.md: a folder imports none of those above it.
        programs:
          files: ["!$test", "${base-path}/{internal,templating}/**"]
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/fnruntime
          - pkg: github.com/kubectl-fnrunner/fnrunner/plugin
          - pkg: github.com/kubectl-fnrunner/fnrunner/webhook
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/runner
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/install
        below-engine:
          files: ["!$test", "${base-path}/{templating,internal/{pod,transport,krm,image,evaluator,wrapper,process}}/**"]
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/engine
        below-pods:
          files: ["!$test", "${base-path}/{templating,internal/{krm,image,evaluator,wrapper,process}}/**"]
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/admission
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/templates
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/workload
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/transport
        podspec:
          files: ["!$test", "${base-path}/internal/pod/{podspec,merge,expansion}/**"]
          deny:
          - {pkg: k8s.io/client-go, desc: podspec makes no requests}
          - {pkg: github.com/kubectl-fnrunner/fnrunner/internal/transport, desc: podspec makes no requests}
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/admission
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pod/templates
        below-commands:
          files: ["!$test", "${base-path}/plugin/internal/{cli,steps}/**"]
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/plugin/internal/cmd
        wrapper:
          files: ["**/internal/{evaluator,problem,process,wrapper}/**"]
          deny:
          - {pkg: k8s.io, desc: the wrapper is judged by its size and start-up time}
          - {pkg: sigs.k8s.io, desc: the wrapper is judged by its size and start-up time}
        plugin:
          files: ["!**/webhook/**", "!**/internal/testcluster/**"]
          deny:
          - {pkg: sigs.k8s.io/controller-runtime, desc: only the webhook may pay for it at start-up}
        testcluster:
          files: ["!$test"]
          deny:
          - {pkg: github.com/kubectl-fnrunner/fnrunner/internal/testcluster, desc: it is for tests}
        pure:
          files: ["**/templating/**", "!$test"]
          deny:
          - {pkg: os, desc: templating does no I/O}
          - {pkg: net, desc: templating does no I/O}
          - {pkg: k8s.io/client-go, desc: templating does no I/O}
        processes: # but for the user's own command under the shim, the kept connection and its login, git, and the user's `go`
          files: ["!$test", "!**/internal/process/**", "!**/plugin/internal/{shim,helm,payload,steps}/**", "!**/internal/transport/keepconn/**", "!**/internal/engine/script/git.go", "!**/plugin/internal/cmd/functions/git.go", "!**/krew/notices.go", "!**/test/functions/**"]
          deny:
          - {pkg: os/exec, desc: internal/process is the one way to run a function}
    lll:
      line-length: 130 # a tab counts as one; the aim is about 120
    revive:
      rules:
      - name: exported
        arguments: [disable-checks-on-methods]
      - name: package-comments
      - name: error-return
      - name: indent-error-flow
      - name: superfluous-else
      - name: early-return
      - name: receiver-naming
      - name: unused-parameter
      - name: var-naming
  exclusions:
    presets: [std-error-handling]
    rules:
    - {linters: [lll], path: _test\.go, source: '`|: [\[{]|^ '} # manifests and scripts, as data
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
