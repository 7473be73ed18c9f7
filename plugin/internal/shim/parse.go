// Package shim is a stand-in for the docker, podman and nerdctl CLIs, as far as kpt
// and kustomize use them.
//
// The stand-in is the plugin's own binary under one of those names. Its flags
// come from the environment, or from a file beside it; never from a script.
package shim

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// FailureStatus is how Docker tells its own failures from a container's.
const FailureStatus = 125

// dockerVersion satisfies kpt, which wants 20.10 or later.
const dockerVersion = "28.0.0"

var runtimes = []string{"docker", "podman", "nerdctl"}

// IsRuntime reports whether a program's name is one that the shim stands in for.
func IsRuntime(name string) bool { return slices.Contains(runtimes, name) }

// A Request is an Image to run, or else an Answer to print.
type Request struct {
	Answer string

	Image       string
	Env, Mounts []string
	Network     bool
	// IsStep is set if the request has the security option that kpt and kustomize pass for every step.
	IsStep bool
	// WantsHelp is set for `kpt fn doc`.
	WantsHelp bool
	// User is nil for nobody, and PullPolicy empty for the default.
	User       *podspec.User
	PullPolicy corev1.PullPolicy
}

// WithoutDefaults returns the variables less the two that kustomize gives every function, asked or not.
func WithoutDefaults(env []string) []string {
	return slices.DeleteFunc(env, func(pair string) bool {
		return pair == "LOG_TO_STDERR=true" || pair == "STRUCTURED_RESULTS=true"
	})
}

// Parse reads a runtime's arguments, and refuses by name what it cannot do.
func Parse(args []string) (Request, error) {
	var request Request
	var err error
	switch words := strings.Join(args, " ") + " "; {
	case strings.HasPrefix(words, "version ") || words == "--version " || words == "-v ":
		request.Answer = dockerVersion + "\n"
	case strings.HasPrefix(words, "image ls ") || strings.HasPrefix(words, "images "): // there are no local images
	case strings.HasPrefix(words, "run "):
		request, err = parseRun(args[1:])
	default:
		err = fmt.Errorf("the command %q is not supported, only run, version and image ls",
			strings.Join(args[:min(len(args), 1)], ""))
	}
	if err != nil {
		return request, fmt.Errorf("fnrunner's stand-in for docker: %w", err)
	}
	return request, nil
}

func parseRun(args []string) (r Request, err error) {
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(false)
	flags.Bool("rm", false, "")
	flags.BoolP("interactive", "i", false, "")
	flags.StringArrayP("attach", "a", nil, "")
	flags.StringArrayVarP(&r.Env, "env", "e", nil, "")
	flags.StringArrayVar(&r.Mounts, "mount", nil, "")
	network := flags.String("network", "none", "")
	pull := flags.String("pull", "missing", "")
	user := flags.StringP("user", "u", "nobody", "")
	security := flags.StringArray("security-opt", nil, "")
	if err := flags.Parse(args); err != nil {
		return r, fmt.Errorf("not supported: %w", err)
	}
	var errs []error
	refuse := func(refused bool, format string, values ...any) {
		if refused {
			errs = append(errs, fmt.Errorf(format, values...))
		}
	}
	refuse(flags.NArg() == 0, "run needs an image")
	r.WantsHelp = flags.NArg() == 2 && flags.Arg(1) == "--help"
	refuse(flags.NArg() > 1 && !r.WantsHelp, "arguments after the image are not supported: %q", flags.Args()[min(flags.NArg(), 1):])
	r.Image = flags.Arg(0)
	r.Network = *network == "host"
	refuse(!r.Network && *network != "none", "--network %s is not supported, only none and host", *network)
	var known bool
	r.PullPolicy, known = map[string]corev1.PullPolicy{"missing": "", "always": corev1.PullAlways, "never": corev1.PullNever}[*pull]
	refuse(!known, "--pull %s is not supported, only missing, always and never", *pull)
	r.IsStep = len(*security) > 0
	for _, option := range *security {
		refuse(strings.TrimSuffix(option, ":true") != "no-new-privileges", "--security-opt %s is not supported", option)
	}
	for _, mount := range r.Mounts {
		// To Docker, unlike kpt, a mount is writable unless it says otherwise.
		readOnly := slices.ContainsFunc(strings.Split(mount, ","), func(field string) bool {
			return slices.Contains([]string{"readonly", "ro"}, strings.TrimSuffix(field, "=true"))
		})
		refuse(!readOnly,
			"--mount %s: a writable mount (rw=true) is not supported: the files are uploaded, and nothing is copied back", mount)
	}
	if *user != "nobody" {
		uidText, gidText, grouped := strings.Cut(*user, ":")
		uid, uidErr := strconv.ParseUint(uidText, 10, 31)
		gid, gidErr := strconv.ParseUint(gidText, 10, 31)
		refuse(uidErr != nil || (grouped && gidErr != nil), "--user %s is not supported, only nobody and UID:GID", *user)
		r.User = &podspec.User{UID: int64(uid), GID: int64(gid)}
	}
	return r, errors.Join(errs...)
}
