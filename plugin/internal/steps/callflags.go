package steps

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// CallFlags say what a function is given besides its input.
type CallFlags struct {
	// Env, Mounts and Network are set by flags, or by the docker shim from its arguments. Only that shim sets User.
	Env     []string
	Mounts  []string
	Network bool
	User    *podspec.User
	// WantsHelp runs the function with --help, in a disposable pod.
	WantsHelp bool
	// Pod names an existing evaluator, or a workload of them as KIND/NAME.
	Pod string

	timeout              time.Duration
	asCurrentUser, fresh bool
	// useEvaluators is a label selector, or "true" or "false".
	useEvaluators string
	runner        runnerFlags
}

// AddSettings adds the flags that every command which calls a function has.
func (f *CallFlags) AddSettings(cmd *cobra.Command) {
	cli.Group(cmd, "A runner in place of pods", func() { f.runner.add(cmd) })
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.DurationVar(&f.timeout, "timeout", evaluator.DefaultTimeout, "How long a function may run")
	flags.StringVar(&f.useEvaluators, "use-evaluators", "",
		"Use the namespace's labelled evaluators, or those that match `SELECTOR`, "+
			"if they are equivalent to the pods that this command would create")
	flags.Lookup("use-evaluators").NoOptDefVal = "true"
	cli.AddSettings(cmd.Flags(), flags)
}

// AddIdentity adds the flags that change the pod's spec, and so which pods a command can share.
func (f *CallFlags) AddIdentity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.Network, "network", false, "Let the function use the cluster's network")
	flags.BoolVar(&f.asCurrentUser, "as-current-user", false, "Run the function with your uid and gid instead of 65534")
	flags.StringArrayVar(&f.Mounts, "mount", nil, "Upload a file or directory, read-only (`type=bind,src=PATH,dst=PATH`)")
}

// Add adds all of the flags.
func (f *CallFlags) Add(cmd *cobra.Command) {
	f.AddSettings(cmd)
	f.AddIdentity(cmd)
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.Env, "env", "e", nil,
		"An environment variable for the function (`KEY[=VALUE]`; a bare KEY passes yours on)")
	flags.BoolVar(&f.fresh, "fresh", false, "Use a new pod, and delete it afterwards")
	flags.StringVar(&f.Pod, "pod", "",
		"Use an existing evaluator: a pod, or those of a deployment/, statefulset/ or service/ (`[KIND/]NAME`)")
}

// apply returns the fields that every call carries, and adds the flags that shape the pod to the settings.
func (f *CallFlags) apply(settings *podspec.Settings) (evaluator.Call, error) {
	env, envErr := parseEnv(f.Env)
	user, userErr := f.podUser()
	mounts, files, mountErr := mount.Pack(f.Mounts)
	settings.Network = f.Network
	settings.User = user
	if f.WantsHelp {
		settings.Args = []string{"--help"}
	}
	settings.Mounts = mounts

	call := evaluator.Call{Timeout: f.timeout, Env: env, Files: files}
	return call, errors.Join(envErr, userErr, cli.FlagError("mount", mountErr))
}

// ShapesPod reports whether a flag is set that a pod or a runner which exists already cannot honour.
func (f *CallFlags) ShapesPod() bool {
	return f.Network || f.fresh || f.asCurrentUser || f.User != nil || len(f.Mounts) > 0
}

// UsesRunner reports whether the functions go to a runner.
func (f *CallFlags) UsesRunner() bool { return f.runner.address != "" }

func (f *CallFlags) validate(pullPolicy corev1.PullPolicy) error {
	var refuse cli.Refusals
	refuse.If(f.timeout < 0, "--timeout: %s must be positive", f.timeout)
	refuse.If(f.Pod != "" && f.ShapesPod(),
		"--pod uses a pod as it is, so it cannot be used with --network, --fresh, --as-current-user or --mount")
	refuse.If(f.UsesRunner() && (f.ShapesPod() || len(f.Env) > 0 || f.Pod != ""), "--runner leaves the pods to the runner, "+
		"so it cannot be used with --network, --env, --mount, --as-current-user, --fresh or --pod")
	refuse.If(f.UsesRunner() && f.selector() != "",
		"--runner leaves the pods to the runner, so it cannot be used with --use-evaluators")
	refuse.If(f.WantsHelp && f.UsesRunner(), "a runner cannot ask a function for its help; leave out --runner")
	refuse.If(pullPolicy == corev1.PullAlways && f.UsesRunner(),
		"--image-pull-policy Always cannot be honoured with --runner, which checks a tag after its own --tag-ttl; name a digest")
	refuse.If(pullPolicy == corev1.PullAlways && f.Pod != "",
		"--image-pull-policy Always cannot be honoured with --pod, which runs whatever image the pod has")
	_, isName := workload.ParseName(f.Pod)
	refuse.If(f.Pod != "" && !isName, "%q is not a pod's name, or KIND/NAME of a %s", f.Pod, workload.KindList)
	_, err := labels.Parse(f.selector())
	return refuse.Err(cli.FlagError("use-evaluators", err))
}

// selector returns the label selector of --use-evaluators, or "" if the flag is off.
func (f *CallFlags) selector() string {
	const labelled = templating.EvaluatorLabel + "=true"
	isOn, err := strconv.ParseBool(cmp.Or(f.useEvaluators, "false"))
	switch {
	case err != nil:
		return labelled + "," + f.useEvaluators
	case isOn:
		return labelled
	}
	return ""
}

func (f *CallFlags) podUser() (*podspec.User, error) {
	if !f.asCurrentUser {
		return f.User, nil
	}
	if os.Getuid() < 0 {
		return nil, errors.New("--as-current-user: this system has no numeric user ids")
	}
	return &podspec.User{UID: int64(os.Getuid()), GID: int64(os.Getgid())}, nil
}

func parseEnv(texts []string) ([]string, error) {
	var env []string
	var errs []error
	for _, text := range texts {
		key, _, hasValue := strings.Cut(text, "=")
		own, isSet := os.LookupEnv(key)
		switch {
		case key == "" || !utf8.ValidString(text):
			errs = append(errs, fmt.Errorf("--env: %q must be KEY=VALUE or KEY, in UTF-8", text))
		case hasValue:
			env = append(env, text)
		case isSet:
			env = append(env, key+"="+own)
		}
	}
	return env, errors.Join(errs...)
}
