// Package listmerge holds the one set of rules by which a pod's lists are merged, whether
// a template is laid over a pod that fnrunner creates, or below one that somebody wrote.
package listmerge

import (
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
)

// Accumulates holds for the lists that Kubernetes replaces, and that layers add to.
func Accumulates(list string) bool { return list == "tolerations" || list == "readinessGates" }

// Key returns the field that tells the items of a pod's or a container's list apart. It is "" for a list that has none.
func Key(list string) string { return keys()[list] }

var keys = sync.OnceValue(func() map[string]string {
	keys := map[string]string{}
	for _, holder := range []reflect.Type{reflect.TypeFor[corev1.PodSpec](), reflect.TypeFor[corev1.Container]()} {
		for field := range holder.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			keys[name] = field.Tag.Get("patchMergeKey")
		}
	}
	return keys
})
