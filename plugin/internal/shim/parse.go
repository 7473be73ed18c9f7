package shim

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// FailureStatus is the exit status with which Docker reports its own failures, as opposed to a container's.
const FailureStatus = 125

// dockerVersion is the answer to `docker version`. kpt requires 20.10 or later.
const dockerVersion = "28.0.0"

var runtimes = []string{"docker", "podman", "nerdctl"}

var pullPolicies = map[string]corev1.PullPolicy{"missing": "", "always": corev1.PullAlways, "never": corev1.PullNever}

// IsRuntime reports whether a program's name is that of a container runtime which the shim replaces.
func IsRuntime(name string) bool { return slices.Contains(runtimes, name) }

// A Request is a parsed docker command line. It has either an Image to run, or an Answer to print.
type Request struct {
	Answer string

	Image       string
	Env, Mounts []string
	Network     bool
	// IsStep is set if the request has the security option that kpt and kustomize pass for every step.
	IsStep bool
	// WantsHelp is set for `kpt fn doc`.
	WantsHelp bool
	// User is nil for the user nobody. PullPolicy is empty for the default policy.
	User       *podspec.User
	PullPolicy corev1.PullPolicy
}

// WithoutDefaults removes the two variables that kustomize always passes to a function.
func WithoutDefaults(env []string) []string {
	return slices.DeleteFunc(env, func(pair string) bool {
		return pair == "LOG_TO_STDERR=true" || pair == "STRUCTURED_RESULTS=true"
	})
}

// Parse parses the arguments of docker, podman or nerdctl. Its error names each argument that is not supported.
func Parse(args []string) (Request, error) {
	switch words := strings.Join(args, " ") + " "; {
	case strings.HasPrefix(words, "version ") || words == "--version " || words == "-v ":
		return Request{Answer: dockerVersion + "\n"}, nil
	case strings.HasPrefix(words, "image ls ") || strings.HasPrefix(words, "images "):
		return Request{}, nil // The list of local images is empty.
	case strings.HasPrefix(words, "run "):
		return parseRun(args[1:])
	default:
		command, _, _ := strings.Cut(words, " ")
		return Request{}, fmt.Errorf("the command %q is not supported, only run, version and image ls", command)
	}
}

func parseRun(args []string) (Request, error) {
	var r Request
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
	securityOptions := flags.StringArray("security-opt", nil, "")
	if err := flags.Parse(args); err != nil {
		return Request{}, fmt.Errorf("not supported: %w", err)
	}
	r.Image = flags.Arg(0)
	r.WantsHelp = flags.NArg() == 2 && flags.Arg(1) == "--help"
	r.Network = *network == "host"
	r.IsStep = len(*securityOptions) > 0

	var refuse cli.Refusals
	extra := flags.Args()[min(flags.NArg(), 1):]
	refuse.If(r.Image == "", "run needs an image")
	refuse.If(len(extra) > 0 && !r.WantsHelp, "arguments after the image are not supported: %q", extra)
	refuse.If(!r.Network && *network != "none", "--network %s is not supported, only none and host", *network)
	var ok bool
	r.PullPolicy, ok = pullPolicies[*pull]
	refuse.If(!ok, "--pull %s is not supported, only missing, always and never", *pull)
	for _, option := range *securityOptions {
		refuse.If(strings.TrimSuffix(option, ":true") != "no-new-privileges", "--security-opt %s is not supported", option)
	}
	for _, mount := range r.Mounts {
		refuse.If(!isReadOnly(mount),
			"--mount %s: a writable mount (rw=true) is not supported: the files are uploaded, and nothing is copied back", mount)
	}
	r.User, ok = parseUser(*user)
	refuse.If(!ok, "--user %s is not supported, only nobody and UID:GID", *user)
	return r, refuse.Err()
}

// isReadOnly reports whether a --mount value says so. Docker's mounts, unlike kpt's, are writable by default.
func isReadOnly(mount string) bool {
	return slices.ContainsFunc(strings.Split(mount, ","), func(field string) bool {
		option := strings.TrimSuffix(field, "=true")
		return option == "readonly" || option == "ro"
	})
}

// parseUser parses UID[:GID]. It returns nil for nobody, which is the default user of a function.
func parseUser(text string) (user *podspec.User, ok bool) {
	if text == "nobody" {
		return nil, true
	}
	uidText, gidText, hasGroup := strings.Cut(text, ":")
	uid, uidErr := strconv.ParseUint(uidText, 10, 31)
	gid, gidErr := strconv.ParseUint(gidText, 10, 31)
	if uidErr != nil || (hasGroup && gidErr != nil) {
		return nil, false
	}
	return &podspec.User{UID: int64(uid), GID: int64(gid)}, true
}
