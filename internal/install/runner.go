package install

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// RequiresClientCertificates reports whether a runner with this pod spec refuses callers that have no client certificate.
func RequiresClientCertificates(runner corev1.PodSpec) bool {
	return slices.ContainsFunc(runner.Containers, func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Args, func(arg string) bool {
			flag := strings.TrimLeft(arg, "-")
			return strings.HasPrefix(flag, "tls-client-ca-file") && flag != "tls-client-ca-file="
		})
	})
}

// MayCallRunner reports whether the runner's NetworkPolicy admits the pods of a namespace.
func MayCallRunner(namespace *corev1.Namespace) bool {
	return namespace.Name == "porch-system" || namespace.Labels["fnrunner.dev/runner-client"] == "true"
}
