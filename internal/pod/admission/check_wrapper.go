package admission

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// openToCallers is the one exemption that gives the function itself nothing.
const openToCallers = "anything that reaches the pod can call it"

// knownSettings are the wrapper's variables that are either harmless or judged by checkWrapperSettings.
var knownSettings = []string{
	evaluator.EnvConcurrency, evaluator.EnvHealthPort, evaluator.EnvIdleTimeout, evaluator.EnvKeepMounts,
	evaluator.EnvLoopbackOnly, evaluator.EnvMountsDir, evaluator.EnvNoNetwork, evaluator.EnvPodUID,
	evaluator.EnvPrestart, evaluator.EnvScratchDir, evaluator.EnvToken,
}

// checkWrapperSettings finds what the wrapper is not told to enforce. Each setting must be a literal in the pod,
// since a variable that the pod leaves out could come from the image's ENV.
func (in *inspection) checkWrapperSettings() {
	pod := in.pod
	// The contract lets a pod with Porch's label give its wrapper any arguments. Without the label, it checks them.
	if _, isPorchs := pod.Labels[templating.PorchLabel]; isPorchs {
		violations := templating.Check(&corev1.Pod{Spec: pod.Spec}).Violations()
		in.add(len(violations) > 0, "the wrapper's argv"+notKnownHarmless, ".args")
	}
	in.add(podspec.HasNetwork(pod), "the function has the network", evaluator.EnvNoNetwork)
	in.add(podspec.Env(pod, evaluator.EnvConcurrency) != "1", "calls run side by side", evaluator.EnvConcurrency)
	kept, resets := podspec.KeptMounts(pod)
	in.add(!resets, "what a call writes stays for the next", evaluator.EnvKeepMounts)
	volumes := podspec.AuthorsMounts(pod) // checkMounts reports these.
	for _, path := range kept {
		in.add(!slices.Contains(volumes, path), "what a call writes to "+path+" stays for the next", evaluator.EnvKeepMounts)
	}
	isLoopbackOnly, _ := strconv.ParseBool(podspec.Env(pod, evaluator.EnvLoopbackOnly))
	in.add(!isLoopbackOnly && podspec.Token(pod) == "", openToCallers, evaluator.EnvLoopbackOnly)

	for _, env := range in.fn.Env {
		if !strings.HasPrefix(env.Name, evaluator.EnvPrefix) || env.Name == evaluator.EnvPodUID {
			continue
		}
		isLiteral := env.ValueFrom == nil && !expansion.HasReference(env.Value)
		in.add(!isLiteral || !slices.Contains(knownSettings, env.Name),
			"the wrapper's setting "+env.Name+notKnownHarmless, "env["+env.Name+"]", env)
	}
}
