package pool

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// givesOnlyInput reports whether a pod's function can read nothing but its image and its call. Only then may an error
// quote its output. A pod that fnrunner did not create never qualifies, since its argv may hold anything.
func givesOnlyInput(pod *corev1.Pod) bool {
	fn := templating.Function(pod)
	if !podspec.IsOurs(pod) || len(fn.EnvFrom) > 0 || len(admission.Grants(pod)) > 0 {
		return false
	}
	return !slices.ContainsFunc(fn.Env, func(env corev1.EnvVar) bool { return !strings.HasPrefix(env.Name, evaluator.EnvPrefix) })
}
