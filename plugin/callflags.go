package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubectl-fnrunner/fnrunner/internal/host"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/mount"
)

// callFlags say what a function is given besides its input.
type callFlags struct {
	timeout                       time.Duration
	env, mounts                   []string
	network, asCurrentUser, fresh bool
	pod                           string
	// useEvaluators is a label selector, or "true" or "false".
	useEvaluators string
	runner        runnerFlags
	// user is set by the stand-in for docker.
	user *podspec.User
}

// addSettings adds the flags that every command which calls a function has.
func (f *callFlags) addSettings(cmd *cobra.Command) {
	f.runner.add(cmd)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.DurationVar(&f.timeout, "timeout", evaluator.DefaultTimeout, "How long a function may run")
	flags.StringVar(&f.useEvaluators, "use-evaluators", "",
		"Prefer the namespace's ready evaluators, or those that match the label `SELECTOR`, if they are as isolated as this command's pods")
	flags.Lookup("use-evaluators").NoOptDefVal = "true"
	addSettings(cmd.Flags(), flags)
}

// addIdentity adds the flags that need a pod of their own.
func (f *callFlags) addIdentity(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.network, "network", false, "Let the function use the cluster's network")
	flags.BoolVar(&f.asCurrentUser, "as-current-user", false, "Run the function with your uid and gid instead of 65534")
	flags.StringArrayVar(&f.mounts, "mount", nil, "Upload a file or directory, read-only (`type=bind,src=PATH,dst=PATH`)")
}

func (f *callFlags) add(cmd *cobra.Command) {
	f.addSettings(cmd)
	f.addIdentity(cmd)
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.env, "env", "e", nil,
		"An environment variable for the function (`KEY[=VALUE]`; a bare KEY passes yours on)")
	flags.BoolVar(&f.fresh, "fresh", false, "Use a new pod, and delete it afterwards")
	flags.StringVar(&f.pod, "pod", "",
		"Use an existing evaluator: a pod, or those of a deployment/, statefulset/ or service/ (`[KIND/]NAME`)")
}

// apply returns what every call carries, and adds to the settings what shapes the pod.
func (f *callFlags) apply(settings *podspec.Settings) (evaluator.Call, error) {
	env, envErr := parseEnv(f.env)
	user, userErr := f.podUser()
	mounts, files, mountErr := mount.Pack(f.mounts)
	settings.Network = f.network
	settings.User = user
	settings.Mounts = mounts

	errs := []error{envErr, userErr, flagError("mount", mountErr)}
	if f.timeout < 0 {
		errs = append(errs, fmt.Errorf("--timeout: %s must be positive", f.timeout))
	}
	shapesPod := f.network || f.fresh || user != nil || len(f.mounts) > 0
	if f.pod != "" && shapesPod {
		errs = append(errs, errors.New("--pod uses a pod as it is, "+
			"so it cannot be used with --network, --fresh, --as-current-user or --mount"))
	}
	if f.runner.address != "" && (shapesPod || len(env) > 0 || f.pod != "") {
		errs = append(errs, errors.New("--runner leaves the pods to the runner, "+
			"so it cannot be used with --network, --env, --mount, --as-current-user, --fresh or --pod"))
	}
	return evaluator.Call{Timeout: f.timeout, Env: env, Files: files}, errors.Join(errs...)
}

// evaluators returns nil unless existing evaluators are wanted, and can give what the flags ask for.
func (f *callFlags) evaluators() (*host.Evaluators, error) {
	wanted := &host.Evaluators{Selector: f.useEvaluators}
	if isOn, err := strconv.ParseBool(cmp.Or(f.useEvaluators, "false")); err == nil {
		if !isOn {
			return nil, nil
		}
		wanted.Selector = ""
	}
	if _, err := labels.Parse(wanted.Selector); err != nil {
		return nil, flagError("use-evaluators", err)
	}
	if f.runner.address != "" {
		return nil, errors.New("--runner leaves the pods to the runner, so it cannot be used with --use-evaluators")
	}
	if f.fresh || f.asCurrentUser || f.user != nil || len(f.mounts) > 0 {
		return nil, nil
	}
	return wanted, nil
}

func (f *callFlags) podUser() (*podspec.User, error) {
	if !f.asCurrentUser {
		return f.user, nil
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
