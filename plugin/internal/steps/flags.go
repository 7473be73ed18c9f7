// Package steps turns the plugin's flags into something that runs a pipeline's steps.
//
// A command declares the groups of [Flags] that it needs, and completes and validates them without a cluster. For each
// run it then makes a [Runtime], which sends a step to a local command, to a runner, or to pods through the engine. The
// Runtime connects to the cluster only when a step needs a pod.
package steps

import (
	"errors"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

// Flags are all the flags that say how functions run.
type Flags struct {
	Pods  PodFlags
	Calls CallFlags
	Steps StepFlags
	// The command sets the next fields before it calls Complete. SpellLatest shows a missing tag as "latest", as `kpt fn
	// render` does.
	SpellLatest bool
	// Repeats is set by a command that runs repeatedly, and KeepsPods by one whose purpose is to create pods.
	Repeats   bool
	KeepsPods bool
	// OnlyNamedTemplate is set by a command that only builds pod specs, which must be the same with and without a
	// cluster.
	OnlyNamedTemplate bool
	// DigestDir is set if a command has several Runtimes or processes, as under a shim. They share their digests there.
	DigestDir string

	// Complete sets the rest.
	names    Names
	config   engine.Config
	template engine.TemplateChoice
	call     evaluator.Call
	security credentials.TransportCredentials
	warnings []string
}

// Complete parses the flags, and reads the files that they name. Calling it again reads the files again.
func (f *Flags) Complete() error {
	settings, warnings, settingsErr := f.Pods.settings()
	call, callErr := f.Calls.apply(&settings)
	names, namesErr := f.Pods.Names()
	template, templateErr := f.Pods.templateChoice()
	security, securityErr := f.Calls.runner.security()

	_, secrets := f.Pods.secretMounts()
	stepsErr := f.Steps.complete(secrets)

	names.SpellLatest = f.SpellLatest
	settings.Rewrites = names.Rewrites
	template.OnlyNamed = f.OnlyNamedTemplate
	f.names = names
	f.call = call
	f.template = template
	f.security = security
	f.warnings = warnings
	f.config = engine.Config{
		Naming:    names.Naming,
		Registry:  names.Registry,
		Settings:  settings,
		Policy:    pool.Policy{MaxPods: f.Pods.maxPods, Disposable: f.Calls.fresh || f.Calls.WantsHelp, Pipelining: true},
		KeepsPods: f.KeepsPods,
	}
	// Use no evaluators if the command sets a user or mounts, since no evaluator has those.
	if settings.User == nil && len(settings.Mounts) == 0 {
		f.config.Evaluators = f.Calls.selector()
	}
	return errors.Join(settingsErr, callErr, namesErr, templateErr, securityErr, stepsErr)
}

// Validate reports invalid flags, and flags that cannot be combined.
func (f *Flags) Validate() error {
	var refuse cli.Refusals
	refuse.If(f.Calls.UsesRunner() && len(f.Steps.mounts)+len(f.Steps.env) > 0,
		"--runner leaves the pods to the runner, so it cannot be used with --mount or --env")
	return refuse.Err(f.Pods.validate(), f.Calls.validate(f.config.Settings.PullPolicy))
}

// Confine removes the network and the credentials from completed flags. It is for a pipeline that somebody else wrote,
// such as a chart's.
func (f *Flags) Confine() {
	f.config.Settings.Network = false
	f.config.Settings.Secrets = nil
	f.config.Settings.ServiceAccount = ""
	f.config.Settings.Service = false
	f.config.Scripts.RefusesDependencies = true
	f.config.Evaluators = ""
	f.call.Env = nil
	f.call.Files = nil
	f.Steps.rules = nil
}

// CheckPods makes each step fail, before it gets a pod, if a function refuses that pod. Call it after Complete.
func (f *Flags) CheckPods(check func(*corev1.Pod) error) { f.config.CheckPod = check }

// Files returns the files and programs that the flags name, and the sources of the mounts.
func (f *Flags) Files() (named, mounted []string) {
	programs, mounted := f.Steps.localFiles()
	named = slices.Concat([]string{f.Pods.templateFile}, f.Pods.podSpecs, programs)
	return named, append(mounted, mount.Sources(f.Calls.Mounts)...)
}

// NewRuntime returns the Runtime for one run of a command. It must be closed, and has made no request yet.
func (f *Flags) NewRuntime(env *cli.Env) (*Runtime, error) {
	env.Console.Warn(f.warnings...)
	// Within one run, a pod that failed to start fails all its steps. A command that repeats tries again in its next
	// run.
	options := pool.Options{Images: f.names.Registry, ReadyTimeout: f.Pods.ReadyTimeout, Backoff: time.Hour}
	options.Wrappers = env.Wrappers
	options.CacheDir = env.CacheDir()
	if f.Repeats {
		options.Backoff = 0
	}
	config := f.config
	config.Warn = func(warning string) { env.Console.Warn(warning) }
	if f.names.hasMirrors && (config.Settings.WrapperImage == "" || f.Calls.UsesRunner()) {
		env.Console.Warn("--registry-mirror does not change where the cluster looks up or pulls an image, " +
			"only where this plugin reads one itself; to run images from another registry, use --image-rewrite")
	}

	r := &Runtime{Config: config, Registry: f.names.Registry, call: f.call}
	r.Pool = func() (*pool.Pool, error) { return env.Pool(options) }
	command := engine.Command{Template: f.template, DigestDir: f.DigestDir}
	r.Engine = sync.OnceValues(func() (*engine.Engine, error) { return r.newEngine(command) })
	r.pod = f.Calls.Pod
	r.countPods = env.Pods
	r.rules = f.Steps.rules
	if !f.Calls.UsesRunner() {
		return r, nil
	}
	var err error
	r.remote, err = engine.NewRemote(f.Calls.runner.address, f.security, config.Naming, config.Settings.Rewrites)
	return r, err
}

// newEngine returns the command's Engine. It connects to the cluster, unless the command only builds pod specs and reads
// no template from there.
func (r *Runtime) newEngine(command engine.Command) (*engine.Engine, error) {
	config := r.Config
	if command.Template.NeedsCluster() {
		var err error
		if config.Pool, err = r.Pool(); err != nil {
			return nil, err
		}
	}
	return engine.ForCommand(config, command), nil
}
