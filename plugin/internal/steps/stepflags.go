package steps

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

// StepFlags are the flags of the form STEP=VALUE, which apply only to the steps that STEP matches.
type StepFlags struct {
	replacements, mounts, env []string
	// rules has an entry for each use of these flags, and for each --secret-mount that names a step.
	rules []stepRule
}

// A stepRule is one use of a STEP=VALUE flag.
type stepRule struct {
	flag string
	// step is a step's name, its script's file, or its image's repository.
	step  string
	value string
}

// AddReplace declares --replace.
func (f *StepFlags) AddReplace(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.replacements, "replace", nil,
		"Run a local command in place of the steps with this name or image repository (`STEP=COMMAND`)")
}

// AddInputs declares --mount and --env.
func (f *StepFlags) AddInputs(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&f.mounts, "mount", nil, "Upload a file or directory to those steps, read-only (`STEP=src=PATH,dst=PATH`)")
	flags.StringArrayVarP(&f.env, "env", "e", nil,
		"An environment variable for those steps (`STEP=KEY[=VALUE]`; a bare KEY passes yours on)")
}

// complete checks the flags and turns them into rules. The secrets are the values of --secret-mount that name a step.
func (f *StepFlags) complete(secrets []string) error {
	f.rules = nil
	var refuse cli.Refusals
	read := func(flag string, texts []string, check func(value string) error) {
		for _, text := range texts {
			step, value, _ := strings.Cut(text, "=")
			if step == "" || value == "" || (flag == "mount" && slices.Contains([]string{"type", "src", "source"}, step)) {
				refuse.If(true, "--%s: %q must begin with STEP=, where STEP is a step's name or its image's repository", flag, text)
				continue
			}
			refuse = append(refuse, cli.FlagError(flag, check(value)))
			f.rules = append(f.rules, stepRule{flag: flag, step: step, value: value})
		}
	}
	read("replace", f.replacements, errorOf(pipeline.SplitExec))
	read("mount", f.mounts, mount.Check)
	read("env", f.env, func(value string) error { return errorOf(parseEnv)([]string{value}) })
	read("secret-mount", secrets, errorOf(parseSecretMount))
	return refuse.Err()
}

// errorOf turns a parser into a check.
func errorOf[In, Out any](parse func(In) (Out, error)) func(In) error {
	return func(input In) error {
		_, err := parse(input)
		return err
	}
}

// matches reports whether a rule applies to a step. A repository may be written with or without its path.
func (r stepRule) matches(fn pipeline.Function, prefix string) bool {
	if r.step == fn.Label {
		return true
	}
	written := cmp.Or(fn.Replaced, fn.Image)
	if written == "" {
		return r.step == fn.Exec
	}
	repository, _, _ := image.Split(image.WithPrefix(written, prefix))
	return r.step == repository || r.step == path.Base(repository) || r.step == written
}

// checkReceiver fails if a rule would give its value to two different functions. A short STEP can match both,
// and any Kptfile can give its step any name, so a vendored package could otherwise receive a secret.
func (r *Runtime) checkReceiver(rule stepRule, fn pipeline.Function, config *yaml.Node) error {
	if rule.flag == "replace" || !rule.matches(fn, r.Config.Prefix) {
		return nil
	}
	receiver := r.receiverOf(fn, config)
	if first, _ := r.receivers.LoadOrStore(rule, receiver); first != receiver {
		return fmt.Errorf("--%s: %q matches steps of both %s and %s; use a step name that only the intended steps have, "+
			"or their image's whole repository", rule.flag, rule.step, first, receiver)
	}
	return nil
}

// receiverOf names the code that a step runs: an image repository, a local command, or a script by its checksum.
func (r *Runtime) receiverOf(fn pipeline.Function, config *yaml.Node) string {
	written := cmp.Or(fn.Replaced, fn.Image)
	if written == "" {
		return fmt.Sprintf("the command %q", fn.Exec)
	}
	repository, _, _ := image.Split(image.WithPrefix(written, r.Config.Prefix))
	if !script.Is(fn.Image) {
		return repository
	}
	sum := sha256.New()
	for _, key := range []string{"source", "dependencies"} {
		fmt.Fprintf(sum, "%q%q%q", yamlnode.Text(config, key), yamlnode.Text(config, "data", key),
			yamlnode.Text(config, "metadata", "annotations", "fnrunner.dev/script-"+key))
	}
	// A ConfigMap has its script under data, and any other kind at the top, so the kind is part of the checksum.
	fmt.Fprint(sum, yamlnode.Text(config, "kind") == "ConfigMap")
	return fmt.Sprintf("the %s script with the checksum %x", path.Base(repository), sum.Sum(nil)[:16])
}

// valuesFor returns the values that one flag gives to a step.
func (r *Runtime) valuesFor(fn pipeline.Function, flag string) []string {
	var values []string
	for _, rule := range r.rules {
		if rule.flag == flag && rule.matches(fn, r.Config.Prefix) {
			values = append(values, rule.value)
		}
	}
	return values
}

// replacement returns the last command that --replace gives for a step, or "".
func (r *Runtime) replacement(fn pipeline.Function) string {
	commands := append([]string{""}, r.valuesFor(fn, "replace")...)
	return commands[len(commands)-1]
}

// Replaces reports whether --replace was given, so that some steps do not run what their Kptfile says.
func (r *Runtime) Replaces() bool {
	return slices.ContainsFunc(r.rules, func(rule stepRule) bool { return rule.flag == "replace" })
}

// NameOf applies the step flags. It returns what identifies the step's pods, and the variables and files for each of its calls.
func (r *Runtime) NameOf(fn pipeline.Function) (engine.Name, evaluator.Call, error) {
	name := engine.Name{Image: fn.Image, Tag: fn.Tag}
	call := r.call
	env, _ := parseEnv(r.valuesFor(fn, "env")) // Ignore the error: the flag was validated earlier.
	call.Env = slices.Concat(call.Env, env)
	for _, text := range r.valuesFor(fn, "secret-mount") {
		secret, _ := parseSecretMount(text) // Ignore the error: the flag was validated earlier.
		name.Files.Secrets = append(name.Files.Secrets, secret)
	}
	mounts := r.valuesFor(fn, "mount")
	if fn.Exec != "" && len(mounts)+len(name.Files.Secrets) > 0 {
		return name, call, fmt.Errorf("%s is a local command, so nothing can be mounted for it", fn.Exec)
	}
	if len(mounts) == 0 {
		return name, call, nil
	}
	pack, _ := r.packs.LoadOrStore(fmt.Sprintf("%q", mounts), sync.OnceValue(func() packed {
		var p packed
		p.mounts, p.archive, p.err = mount.Pack(mounts)
		return p
	}))
	p := pack.(func() packed)()
	name.Files.Mounts = p.mounts
	call.Files = p.archive
	return name, call, cli.FlagError("mount", p.err)
}

// packed is a set of mounts as an archive, which is read once for all the steps that get it.
type packed struct {
	mounts  []podspec.Mount
	archive []byte
	err     error
}

// CheckSteps fails if a flag matches no step of the packages in these directories, or steps of
// several different functions. It warns about the steps that are replaced.
func (r *Runtime) CheckSteps(ctx context.Context, console *cli.Console, dirs []string) error {
	if len(r.rules) == 0 {
		return nil
	}
	// Ignore the errors of reading the packages: the render reports them.
	var all []*pipeline.Step
	roots, _ := RootQuery{Dirs: dirs, Recursive: true}.Find()
	for _, root := range roots {
		tree, err := krm.ReadTree(ctx, root.Dir, krm.ReadOptions{ByPackage: true, SkipNonKRM: true})
		if err != nil {
			continue
		}
		steps, _ := pipeline.AllSteps(tree)
		all = append(all, steps...)
	}
	var refuse cli.Refusals
	for _, rule := range r.rules {
		isOther := func(step *pipeline.Step) bool { return !rule.matches(step.Function, r.Config.Prefix) }
		matches := slices.DeleteFunc(slices.Clone(all), isOther)
		refuse.If(len(matches) == 0 && len(all) > 0, "--%s: no step has the name or image repository %q; there are %s",
			rule.flag, rule.step, stepNames(all))
		refuse.If(len(all) == 0, "--%s: no step has the name or image repository %q", rule.flag, rule.step)
		for _, step := range matches {
			config, _ := r.CompleteConfig(step.Function, step.Config, step.Dir)
			if err := r.checkReceiver(rule, step.Function, config); err != nil {
				refuse = append(refuse, err)
				break
			}
		}
		if rule.flag == "replace" && len(matches) > 0 {
			console.Warn(fmt.Sprintf("%d step(s) of %s are replaced by %s", len(matches), rule.step, rule.value))
		}
	}
	return refuse.Err()
}

// stepNames lists up to 20 values of STEP that would match, for an error message.
func stepNames(all []*pipeline.Step) string {
	var names []string
	for _, step := range all {
		repository, _, _ := image.Split(step.Image)
		names = append(names, cmp.Or(step.Label, repository, step.Exec))
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return strings.Join(names[:min(len(names), 20)], ", ")
}

// localFiles returns the programs of --replace, and the sources of --mount.
func (f *StepFlags) localFiles() (programs, mounted []string) {
	for _, rule := range f.rules {
		if rule.flag == "replace" {
			programs = append(programs, FilesOfCommand(rule.value)...)
		}
		if rule.flag == "mount" {
			mounted = append(mounted, mount.Sources([]string{rule.value})...)
		}
	}
	return programs, mounted
}

// FilesOfCommand returns a command's program, and those of its arguments that are files, such as a script.
func FilesOfCommand(command string) []string {
	argv, err := pipeline.SplitExec(command)
	if err != nil {
		return nil
	}
	// Ignore the error: the program may not have been built yet.
	program, _ := exec.LookPath(argv[0])
	isNoFile := func(name string) bool {
		info, err := os.Stat(name)
		return err != nil || !info.Mode().IsRegular()
	}
	return append(slices.DeleteFunc(argv[1:], isNoFile), cmp.Or(program, argv[0]))
}
