package podclient

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestOnlyPodsThatMakeEnoughRoomAreChosen(t *testing.T) {
	pod := func(name, node, memory string) *corev1.Pod {
		amount := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}
		pod.Name = name
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amount, Limits: amount}}}
		return pod
	}
	finished := pod("finished", "n1", "1Gi")
	finished.Status.Phase = corev1.PodSucceeded
	candidates := []*corev1.Pod{
		finished, pod("a", "n1", "1Gi"), pod("b", "n2", "1Gi"), pod("c", "n2", "1Gi"), pod("big", "n3", "4Gi"),
	}
	quota := func(figures string) Shortage {
		return QuotaShortage(pod("new", "", "1Gi"), errors.New("exceeded quota: q, "+figures))
	}
	unscheduled := func(memory, message string, selector map[string]string) Shortage {
		wanted := pod("new", "", memory)
		wanted.Spec.NodeSelector = selector
		wanted.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
		return NodeShortage(wanted)
	}
	const full = "2 Insufficient memory."
	for name, c := range map[string]struct {
		shortage Shortage
		want     []string
	}{
		"one pod too many":    {quota("requested: pods=1, used: pods=3, limited: pods=3"), []string{"a"}},
		"one object too many": {quota("requested: count/pods=1, used: count/pods=4, limited: count/pods=4"), []string{"finished"}},
		"two resources": {
			quota("requested: limits.memory=2Gi,pods=1, used: limits.memory=3Gi,pods=3, limited: limits.memory=3500Mi,pods=3"),
			[]string{"a", "b"},
		},
		"a later pod that is enough alone": {
			quota("requested: limits.memory=4Gi, used: limits.memory=7Gi, limited: limits.memory=7Gi"), []string{"big"},
		},
		"more than the quota": {
			quota("requested: requests.memory=400Gi, used: requests.memory=3Gi, limited: requests.memory=8Gi"), nil,
		},
		"a resource of nobody's": {quota("requested: requests.cpu=1, used: requests.cpu=1, limited: requests.cpu=1"), nil},
		"an unknown refusal":     {quota("no figures"), nil},
		"room on one node":       {unscheduled("2Gi", full, nil), []string{"b", "c"}},
		"room on no single node": {unscheduled("5Gi", full, nil), nil},
		"other nodes":            {unscheduled("1Gi", full, map[string]string{"pool": "gpu"}), nil},
		"a taint":                {unscheduled("1Gi", "2 node(s) had untolerated taint", nil), nil},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, pod := range c.shortage.Choose(candidates) {
				got = append(got, pod.Name)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
