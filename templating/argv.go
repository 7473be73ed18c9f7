package templating

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
)

// An Image is what the contract needs to know of a function's image.
type Image struct {
	// Digest is that of the index, for an image that has one.
	Digest          string
	Entrypoint, Cmd []string
}

// NeedsImage reports whether the function's argv depends on its image, so that
// Patch must be given one. An explicit command or argv costs no look-up.
func NeedsImage(pod *corev1.Pod) bool {
	fn := Function(pod)
	if fn == nil {
		return false
	}
	_, argv := split(fn)
	return len(argv) == 0 && (isWrapped(fn) || len(fn.Command) == 0)
}

// Argv returns the wrapper's flags and the function's argv as the spec has
// them, before the kubelet expands $(VAR) and $$. Both are empty for a pod
// that does not start the wrapper.
func Argv(pod *corev1.Pod) (flags, argv []string) {
	if fn := Function(pod); fn != nil {
		return split(fn)
	}
	return nil, nil
}

func isWrapped(c *corev1.Container) bool {
	return len(c.Command) > 0 && c.Command[0] == wrapperPath
}

func split(c *corev1.Container) (flags, argv []string) {
	if !isWrapped(c) {
		return nil, nil
	}
	words := slices.Concat(c.Command[1:], c.Args)
	if i := slices.Index(words, "--"); i >= 0 {
		return words[:i], words[i+1:]
	}
	return words, nil
}

// functionArgv follows Kubernetes: command replaces both ENTRYPOINT and CMD,
// and args replace CMD. Text from an image was not written for the kubelet's expansion.
func functionArgv(command, args []string, image Image) []string {
	if len(command) > 0 {
		return slices.Concat(command, args)
	}
	if len(args) == 0 {
		args = expansion.EscapeAll(image.Cmd)
	}
	if slices.Equal(image.Entrypoint, []string{""}) { // how a Dockerfile clears it
		return args
	}
	return slices.Concat(expansion.EscapeAll(image.Entrypoint), args)
}
