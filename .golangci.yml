version: "2"
linters:
  enable: [bodyclose, depguard, errorlint, lll, misspell, nilerr, noctx, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard:
      rules:
        # The layers of docs/architecture.md. Only those above may import one.
        layer-1:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools}/**"
          - "!${base-path}/internal/testcluster/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/plugin$
          - pkg: github.com/kubectl-fnrunner/fnrunner/webhook$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/runner$
        layer-2:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook}/**"
          - "!${base-path}/internal/{testcluster,runner}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/fnruntime$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/install$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/inventory$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/trial$
        layer-3:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook,fnruntime}/**"
          - "!${base-path}/internal/{testcluster,runner,install,inventory,trial}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/host$
        layer-4:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook,fnruntime}/**"
          - "!${base-path}/internal/{testcluster,runner,install,inventory,trial,host}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/keepconn$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/mount$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pipeline$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/pool$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/script$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/shim$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/workload$
        layer-5:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook,fnruntime}/**"
          - "!${base-path}/internal/{testcluster,runner,install,inventory,trial,host,keepconn,mount,pipeline,pool,script,shim,workload}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/krm$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/podspec$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/podstate$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/wrapper$
        layer-6:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook,fnruntime}/**"
          - "!${base-path}/internal/{testcluster,runner,install,inventory,trial,host,keepconn,mount,pipeline,pool,script,shim,workload,krm,podspec,podstate,wrapper}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/atomicwrite$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/dial$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/process$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/yamledit$
          - pkg: github.com/kubectl-fnrunner/fnrunner/templating$
        layer-7:
          files:
          - "!$test"
          - "!${base-path}/{cmd,examples,krew,test/functions,tools,plugin,webhook,fnruntime,templating}/**"
          - "!${base-path}/internal/{testcluster,runner,install,inventory,trial,host,keepconn,mount,pipeline,pool,script,shim,workload,krm,podspec,podstate,wrapper,atomicwrite,dial,process,yamledit}/**"
          deny:
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/bundle$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/cloudauth$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/evaluator$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/gcpace$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/image$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/kube$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/version$
          - pkg: github.com/kubectl-fnrunner/fnrunner/internal/yamlnode$
          - pkg: github.com/kubectl-fnrunner/fnrunner/manifests$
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
        processes: # but for the user's own command under the shim, the kept connection and its login, git, and the release's `go list`
          files: ["!$test", "!**/internal/process/**", "!**/internal/shim/run.go", "!**/internal/keepconn/**", "!**/internal/script/git.go", "!**/krew/notices.go", "!**/test/functions/**"]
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
