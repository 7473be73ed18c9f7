package admission

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Verdict is what Judge finds in a pod.
type Verdict struct {
	// Findings are the pod's departures from the contract.
	Findings templating.Findings
	// Exemptions are the ways in which its isolation is loosened. They do not get a pod refused.
	Exemptions []Exemption
	// Refusal says why the pod must get no call. It is nil for a sound evaluator.
	Refusal error
}

// Isolation sums up the Exemptions in a word: "full" or "loosened".
func (v Verdict) Isolation() string {
	if len(v.Exemptions) > 0 {
		return "loosened"
	}
	return "full"
}

// Judge reads a pod as admission has left it. Only the pod's spec decides the verdict.
func Judge(pod *corev1.Pod) Verdict {
	verdict := Verdict{Findings: templating.Check(pod), Exemptions: attribute(pod, inspect(pod))}
	if len(verdict.Findings) > 0 {
		verdict.Refusal = fmt.Errorf("another webhook changed the pod after fnrunner's, or that webhook was not called: %w",
			verdict.Findings)
	} else if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
		verdict.Refusal = fmt.Errorf("another webhook mounted %s after fnrunner's, and the wrapper would reset that mount "+
			"after each call; list it in the variable %s", strings.Join(unlisted, " and "), evaluator.EnvKeepMounts)
	}
	return verdict
}

// Validate returns why a pod is refused, once every mutating webhook has seen it.
func Validate(pod *corev1.Pod, in Inputs) error {
	if err := in.checkImage(pod); err != nil {
		return err
	}
	if err := in.checkSuppliedCode(pod); err != nil {
		return err
	}
	verdict := Judge(pod)
	// A creator that fills in its own pod must get it back to see another webhook's mount. It sends that pod no call,
	// and creates it again with the mount listed. In an enforcing namespace, that mount is one of the Violations.
	if isPrebuilt := !hasEvaluatorLabel(pod) && pod.Labels[podspec.HashLabel] != ""; isPrebuilt && len(verdict.Findings) == 0 {
		return nil
	}
	return verdict.Refusal
}

// MissedWebhook reports whether a pod has the evaluator label, and was created without being filled in.
func MissedWebhook(pod *corev1.Pod) bool {
	return hasEvaluatorLabel(pod) && len(templating.Check(pod)) > 0
}

// MissedWebhookCause and MissedWebhookRemedy describe a pod for which MissedWebhook holds.
const (
	MissedWebhookCause  = "it has the label, but the fnrunner webhook did not see it when it was created"
	MissedWebhookRemedy = "recreate it once the webhook is installed, outside kube-system and fnrunner-system"
)
