package pods

import (
	"fmt"
	"io"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var pointNames = [...]string{
	`a container is named "function"`,
	"its entry point starts the wrapper",
	"the wrapper comes from a volume, so the image can be any function's",
	"its args end in the function's argv",
}

// A verdict is how a pod fares on one point of the contract.
type verdict struct {
	Point int    `json:"point"`
	Rule  string `json:"rule"`
	// Verdict is ok, missing (which the webhook fills in), violated or unknown.
	Verdict  string              `json:"verdict"`
	Findings templating.Findings `json:"findings,omitempty"`
}

// verdicts groups a pod's findings by the contract's points. With no function container, the other points are unknown.
func verdicts(pod *corev1.Pod, findings templating.Findings) []verdict {
	all := make([]verdict, len(pointNames))
	for i, name := range pointNames {
		all[i] = verdict{Point: i + 1, Rule: name, Verdict: "ok"}
		if templating.Function(pod) == nil {
			all[i].Verdict = "unknown"
		}
	}
	for _, f := range findings {
		v := &all[f.Point-1]
		v.Findings = append(v.Findings, f)
		if len(v.Findings.Violations()) > 0 {
			v.Verdict = "violated"
		} else {
			v.Verdict = "missing"
		}
	}
	return all
}

// An isolation lists what a pod allows its function beyond what kpt on Docker does.
type isolation struct {
	Full       bool                  `json:"full"`
	Exemptions []admission.Exemption `json:"exemptions,omitempty"`
}

// isolationOf returns nil for a pod with no function container.
func isolationOf(pod *corev1.Pod) *isolation {
	if templating.Function(pod) == nil {
		return nil
	}
	exemptions := admission.Judge(pod).Exemptions
	return &isolation{Full: len(exemptions) == 0, Exemptions: exemptions}
}

func (i *isolation) print(out io.Writer, margin string) {
	if i == nil {
		return
	}
	if i.Full {
		fmt.Fprintf(out, "%sIsolation: full: no root, network or token, and nothing of any other call\n", margin)
		return
	}
	fmt.Fprintf(out, "%sIsolation: loosened\n", margin)
	for _, exemption := range i.Exemptions {
		fmt.Fprintf(out, "%s  %s (by %s)\n", margin, exemption.What, exemption.By)
	}
}

// printVerdicts prints each point. If the webhook has yet to see the pod, a missing point "will be filled in".
func printVerdicts(out io.Writer, all []verdict, isToBeAdmitted bool) {
	for _, v := range all {
		if v.Verdict == "missing" && isToBeAdmitted {
			v.Verdict = "will be filled in"
			v.Findings = nil
		}
		fmt.Fprintf(out, "  %d. %-68s %s\n", v.Point, v.Rule, v.Verdict)
		for _, f := range v.Findings {
			fmt.Fprintf(out, "       %s: %s\n", f.Field, f.Problem)
			if f.Remedy != "" {
				fmt.Fprintf(out, "       remedy: %s\n", f.Remedy)
			}
		}
	}
}
