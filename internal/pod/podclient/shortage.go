package podclient

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// A Shortage says what must be freed for a pod to fit. If the cluster has not said, Choose picks no pod.
type Shortage struct {
	pod *corev1.Pod
	// missing is keyed by a quota's names, such as "pods" and "limits.memory".
	missing map[string]resource.Quantity
	// IsOnNode is set if all of it must be freed on one node.
	IsOnNode bool
}

// quotaFigures matches the API server's refusal, which lists only the resources that are exceeded.
var quotaFigures = regexp.MustCompile(`requested: (\S+), used: (\S+), limited: (\S+)`)

// QuotaShortage reads from a quota's refusal by how much a pod exceeds it.
func QuotaShortage(pod *corev1.Pod, refusal error) Shortage {
	short := Shortage{pod: pod, missing: map[string]resource.Quantity{}}
	figures := quotaFigures.FindStringSubmatch(refusal.Error())
	for i := 1; i < len(figures); i++ {
		for pair := range strings.SplitSeq(figures[i], ",") {
			name, text, _ := strings.Cut(pair, "=")
			amount, err := resource.ParseQuantity(text)
			if err != nil {
				return Shortage{pod: pod}
			}
			if isLimit := i == 3; isLimit {
				amount.Neg()
			}
			amount.Add(short.missing[name])
			short.missing[name] = amount
		}
	}
	return short
}

// NodeShortage returns what an unscheduled pod lacks. The scheduler does not say how much is free on a node, so the
// pod's whole request counts as missing.
func NodeShortage(pod *corev1.Pod) Shortage {
	short := Shortage{pod: pod, missing: map[string]resource.Quantity{}, IsOnNode: true}
	for _, name := range podstate.InsufficientResources(pod) {
		short.missing[name] = usage(pod, name)
	}
	return short
}

// IsKnown reports whether the cluster has said what is missing.
func (s Shortage) IsKnown() bool { return len(s.missing) > 0 }

// Choose returns the first candidates that together free what is missing, or nil if they cannot.
func (s Shortage) Choose(candidates []*corev1.Pod) []*corev1.Pod {
	chosen := map[string][]*corev1.Pod{}
	for _, pod := range candidates {
		// Only a pod that is placed like ours is sure to be on a node that ours may use, or in the same scoped quota.
		place := ""
		isAlike := pod.Spec.PriorityClassName == s.pod.Spec.PriorityClassName
		if s.IsOnNode {
			place = pod.Spec.NodeName
			isAlike = place != "" && isPlacedAlike(pod, s.pod)
		}
		if pod.Name == s.pod.Name || !isAlike || !s.isLessenedBy(pod) {
			continue
		}
		chosen[place] = append(chosen[place], pod)
		if s.isCoveredBy(chosen[place]) {
			return s.withoutNeedless(chosen[place])
		}
	}
	return nil
}

// withoutNeedless leaves out each pod without which the others still free what is missing.
func (s Shortage) withoutNeedless(pods []*corev1.Pod) []*corev1.Pod {
	for i := len(pods) - 2; i >= 0; i-- {
		if rest := slices.Concat(pods[:i], pods[i+1:]); s.isCoveredBy(rest) {
			pods = rest
		}
	}
	return pods
}

// isPlacedAlike reports whether a node that runs one pod also meets another's node selector, and has no taint against it.
func isPlacedAlike(running, wanted *corev1.Pod) bool {
	for key, value := range wanted.Spec.NodeSelector {
		if running.Spec.NodeSelector[key] != value {
			return false
		}
	}
	for _, toleration := range running.Spec.Tolerations {
		isSame := func(own corev1.Toleration) bool { return own.MatchToleration(&toleration) }
		if !slices.ContainsFunc(wanted.Spec.Tolerations, isSame) {
			return false
		}
	}
	return true
}

func (s Shortage) isLessenedBy(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(s.missing)), func(name string) bool {
		amount := usage(pod, name)
		return amount.Sign() > 0
	})
}

func (s Shortage) isCoveredBy(pods []*corev1.Pod) bool {
	for name, missing := range s.missing {
		var freed resource.Quantity
		for _, pod := range pods {
			freed.Add(usage(pod, name))
		}
		if freed.Cmp(missing) < 0 {
			return false
		}
	}
	return true
}

// usage returns how much of a resource a pod holds while it runs. Once its phase is final, it only counts as an object.
func usage(pod *corev1.Pod, name string) (total resource.Quantity) {
	hasEnded := pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	if name == "count/pods" || (name == "pods" && !hasEnded) {
		return resource.MustParse("1")
	}
	if hasEnded {
		return total
	}
	runsOnce := func(c corev1.Container) bool { return c.RestartPolicy == nil }
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), runsOnce)
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		if limited, ok := strings.CutPrefix(name, "limits."); ok {
			total.Add(c.Resources.Limits[corev1.ResourceName(limited)])
		} else {
			total.Add(c.Resources.Requests[corev1.ResourceName(strings.TrimPrefix(name, "requests."))])
		}
	}
	return total
}
