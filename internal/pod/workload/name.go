// Package workload finds the pods behind a name such as deployment/NAME or service/NAME.
//
// A [Workload] is what Deployments, StatefulSets, DaemonSets, Jobs and Services have in common: a selector, and the
// number of pods that should match it. A workload whose pods are refused by admission has no pod to show the error, so
// [Client.Refusal] reads that from its status or its events.
package workload

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// A Kind is a kind of object, as kubectl prints it before a name.
type Kind string

// The kinds that a Name can have.
const (
	Pod         Kind = "pod"
	Deployment  Kind = "deployment"
	StatefulSet Kind = "statefulset"
	DaemonSet   Kind = "daemonset"
	Job         Kind = "job"
	Service     Kind = "service"
	// A cronJob can be listed but not named, since it has no selector.
	cronJob Kind = "cronjob"
)

type resource struct {
	kind      Kind
	shortName string
	// group is "" for the core API.
	group string
}

var resources = []resource{
	{kind: Pod, shortName: "po"},
	{kind: Service, shortName: "svc"},
	{kind: Deployment, shortName: "deploy", group: "apps"},
	{kind: StatefulSet, shortName: "sts", group: "apps"},
	{kind: DaemonSet, shortName: "ds", group: "apps"},
	{kind: Job, shortName: "job", group: "batch"},
}

// KindList names the kinds that ParseName accepts, for messages.
const KindList = "pod, deployment, statefulset, daemonset, job or service"

// A Name identifies a pod, a workload or a Service in a namespace.
type Name struct {
	Kind Kind
	Name string
}

// ParseName reads a pod's name, or KIND/NAME with the kind in any of kubectl's spellings.
// It reports false for anything else, such as an image.
func ParseName(text string) (Name, bool) {
	kind, name, hasKind := strings.Cut(text, "/")
	if !hasKind {
		kind = string(Pod)
		name = text
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Name{}, false
	}
	kind, group, _ := strings.Cut(strings.ToLower(kind), ".")
	for _, r := range resources {
		isKind := slices.Contains([]string{string(r.kind), string(r.kind) + "s", r.shortName}, kind)
		if isKind && (group == "" || strings.TrimPrefix(group, "v1.") == r.group) {
			return Name{Kind: r.kind, Name: name}, true
		}
	}
	return Name{}, false
}

func (n Name) String() string { return string(n.Kind) + "/" + n.Name }
