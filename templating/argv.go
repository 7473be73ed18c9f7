package templating

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
)

// An Image is what the contract needs to know of a function's image.
type Image struct {
	// Digest is the image's. For a multi-platform image, it is the digest of the index.
	Digest          string
	Entrypoint, Cmd []string
}

// NeedsImage reports whether the function's argv depends on its image, so that
// Fill must be given one. An explicit command or argv needs no registry lookup.
func NeedsImage(pod *corev1.Pod) bool {
	fn := Function(pod)
	if fn == nil {
		return false
	}
	_, argv := splitArgs(fn)
	return len(argv) == 0 && (isWrapped(fn) || len(fn.Command) == 0)
}

// Argv returns the wrapper's flags and the function's argv as the spec has
// them, before the kubelet expands $(VAR) and $$. Both are empty for a pod
// that does not start the wrapper.
func Argv(pod *corev1.Pod) (flags, argv []string) {
	if fn := Function(pod); fn != nil {
		return splitArgs(fn)
	}
	return nil, nil
}

// isWrapped reports whether a container's command starts the wrapper.
func isWrapped(c *corev1.Container) bool {
	return len(c.Command) > 0 && c.Command[0] == wrapperPath
}

// splitArgs returns the words before and after "--" in a container that starts the wrapper.
func splitArgs(c *corev1.Container) (flags, argv []string) {
	if !isWrapped(c) {
		return nil, nil
	}
	words := slices.Concat(c.Command[1:], c.Args)
	if i := slices.Index(words, "--"); i >= 0 {
		return words[:i], words[i+1:]
	}
	return words, nil
}

// functionArgv returns the argv that Kubernetes would run: command replaces both ENTRYPOINT and CMD, and args
// replace CMD. Words from the image are escaped, since the kubelet would otherwise expand $(VAR) in them.
func functionArgv(command, args []string, image Image) []string {
	if len(command) > 0 {
		return slices.Concat(command, args)
	}
	if len(args) == 0 {
		args = expansion.EscapeAll(image.Cmd)
	}
	if slices.Equal(image.Entrypoint, []string{""}) { // This is how a Dockerfile clears its base image's ENTRYPOINT.
		return args
	}
	return slices.Concat(expansion.EscapeAll(image.Entrypoint), args)
}

// wrap fills in points 2 and 4: the wrapper's command, and the function's argv. It returns false if there is no argv.
func wrap(fn *corev1.Container, image Image) bool {
	if _, argv := splitArgs(fn); len(argv) > 0 {
		return true
	}
	command := fn.Command
	args := fn.Args
	if isWrapped(fn) { // The command and the args are the wrapper's, not the function's.
		command = nil
		args = nil
	} else {
		fn.Command = []string{wrapperPath}
		fn.Args = nil
	}
	argv := functionArgv(command, args, image)
	if len(argv) == 0 || argv[0] == "" {
		return false
	}
	if !slices.Contains(slices.Concat(fn.Command, fn.Args), "--") {
		fn.Args = append(fn.Args, "--")
	}
	fn.Args = append(fn.Args, argv...)
	// Pin the image that the argv was read from, since its tag may move before the node pulls it.
	if len(command) == 0 && image.Digest != "" && !strings.Contains(fn.Image, "@") {
		fn.Image += "@" + image.Digest
	}
	return true
}
