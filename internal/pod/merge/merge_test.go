package merge_test

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func pod(t *testing.T, spec string) *corev1.Pod { return parse[corev1.Pod](t, "spec: {"+spec+"}") }

func toJSON[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPodOver(t *testing.T) {
	for name, c := range map[string]struct{ base, patch, want string }{
		"objects merge": {
			base:  "securityContext: {runAsUser: 1, fsGroup: 1}",
			patch: "securityContext: {fsGroup: 2}",
			want:  "securityContext: {runAsUser: 1, fsGroup: 2}",
		},
		"null and delete remove": {
			base:  "hostname: a, securityContext: {runAsUser: 1}",
			patch: "hostname: null, securityContext: {$patch: delete}, dnsConfig: {searches: null}",
			want:  "dnsConfig: {}",
		},
		"an object is replaced on request": {
			base:  "securityContext: {runAsUser: 1}",
			patch: "securityContext: {$patch: replace, fsGroup: 2}",
			want:  "securityContext: {fsGroup: 2}",
		},
		"items merge by key, and new ones follow": {
			base:  "initContainers: [{name: z, image: z, args: [a]}, {name: m}]",
			patch: "initContainers: [{name: a}, {name: m, $patch: delete}, {name: z, args: [b]}, {name: a, image: a}]",
			want:  "initContainers: [{name: z, image: z, args: [b]}, {name: a, image: a}]",
		},
		"a volume is replaced whole": {
			base:  "volumes: [{name: v, emptyDir: {}}]",
			patch: "volumes: [{name: v, secret: {}}]",
			want:  "volumes: [{name: v, secret: {}}]",
		},
		"a list is replaced on request": {
			base:  "volumes: [{name: v}]",
			patch: "volumes: [{name: w}, {$patch: replace}]",
			want:  "volumes: [{name: w}]",
		},
		"tolerations accumulate": {
			base:  "tolerations: [{key: a}, {key: b}]",
			patch: "tolerations: [{key: c}, {key: a}, {key: b, $patch: delete}]",
			want:  "tolerations: [{key: a}, {key: c}]",
		},
		"a new container keeps one port for two protocols": {
			patch: "containers: [{name: dns, ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]",
			want:  "containers: [{name: dns, ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]}]",
		},
		"a handler replaces another": {
			base:  "containers: [{name: c, readinessProbe: {grpc: {port: 1}, periodSeconds: 1}}]",
			patch: "containers: [{name: c, readinessProbe: {exec: {command: [x]}}}]",
			want:  "containers: [{name: c, readinessProbe: {exec: {command: [x]}, periodSeconds: 1}}]",
		},
		"a null handler and a label are not handlers": {
			base:  "nodeSelector: {grpc: a}, containers: [{name: c, readinessProbe: {grpc: {port: 1}}}]",
			patch: "nodeSelector: {exec: b}, containers: [{name: c, readinessProbe: {exec: null}}]",
			want:  "nodeSelector: {grpc: a, exec: b}, containers: [{name: c, readinessProbe: {grpc: {port: 1}}}]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			patch := *parse[merge.Object](t, "spec: {"+c.patch+"}")
			before := toJSON(t, patch)
			merged, err := merge.PodOver(pod(t, c.base), patch)
			equal(t, err, nil)
			equal(t, parse[corev1.Pod](t, toJSON(t, merged)), pod(t, c.want))
			equal(t, toJSON(t, patch), before)
		})
	}
}

func TestAnItemNeedsItsKey(t *testing.T) {
	_, err := merge.PodOver(pod(t, ""), *parse[merge.Object](t, "spec: {containers: [{name: c, env: [{name: A}, {value: b}]}]}"))
	equal[error](t, err, &merge.MissingKeyError{Path: "spec.containers[0].env[1]", Key: "name"})
}

func TestAServicesPortsMergeByNumber(t *testing.T) {
	merged, err := merge.ServiceOver(parse[corev1.Service](t, "spec: {ports: [{port: 1, name: a}]}"),
		*parse[merge.Object](t, "spec: {ports: [{port: 2}, {port: 1, nodePort: 3}]}"))
	equal(t, err, nil)
	equal(t, parse[corev1.Service](t, toJSON(t, merged)),
		parse[corev1.Service](t, "spec: {ports: [{port: 1, name: a, nodePort: 3}, {port: 2}]}"))
}

func TestUnder(t *testing.T) {
	for name, c := range map[string]struct {
		own, defaults string
		want          []string
	}{
		"keys are escaped": {
			own:      "nodeSelector: {a: own}",
			defaults: "nodeSelector: {a: default, b/c~: default}",
			want:     []string{`/spec/nodeSelector/b~1c~0 "default"`},
		},
		"only a list with a rule is added to": {
			own:      "tolerations: [{key: a}], containers: [{name: c, args: [a], env: [{name: A}]}]",
			defaults: "tolerations: [{key: a}, {key: b}], containers: [{name: c, args: [b], env: [{name: A, value: x}, {name: B}]}]",
			want:     []string{`/spec/containers/0/env/- {"name":"B"}`, `/spec/tolerations/- {"key":"b"}`},
		},
		"a request falls to the author's limit": {
			own:      "containers: [{name: c, resources: {limits: {cpu: 1, memory: 1Gi}}}]",
			defaults: "containers: [{name: c, resources: {requests: {cpu: 2, memory: 1Mi}}}]",
			want:     []string{`/spec/containers/0/resources/requests {"cpu":"1","memory":"1Mi"}`},
		},
		"a limit rises to the author's request": {
			own:      "containers: [{name: c, resources: {requests: {cpu: 2, memory: 1Mi}}}]",
			defaults: "containers: [{name: c, resources: {limits: {cpu: 1, memory: 1Gi}}}]",
			want:     []string{`/spec/containers/0/resources/limits {"cpu":"2","memory":"1Gi"}`},
		},
		"defaults fall to the pod-level resources": {
			own:      "resources: {limits: {memory: 1Mi}, requests: {cpu: 1}}, containers: [{name: c}]",
			defaults: "containers: [{name: c, resources: {requests: {cpu: 2, memory: 2Mi}, limits: {cpu: 3, memory: 1Gi}}}]",
			want: []string{
				`/spec/containers/0/resources/limits {"cpu":"3","memory":"1Mi"}`,
				`/spec/containers/0/resources/requests {"cpu":"1","memory":"1Mi"}`,
			},
		},
		"a container's default does not override the pod's setting": {
			own:      "securityContext: {runAsUser: 1, runAsGroup: 1, runAsNonRoot: false, seccompProfile: {}}, containers: [{name: c}]",
			defaults: "containers: [{name: c, securityContext: {runAsUser: 2, runAsGroup: 2, runAsNonRoot: true, seccompProfile: {}}}]",
		},
		"CAP_SYS_ADMIN needs escalation": {
			own:      "containers: [{name: c, securityContext: {capabilities: {add: [CAP_SYS_ADMIN]}}}]",
			defaults: "containers: [{name: c, securityContext: {allowPrivilegeEscalation: false}}]",
		},
		"only the root container is let off runAsNonRoot": {
			own:      "initContainers: [{name: root, securityContext: {runAsUser: 0}}], containers: [{name: c}]",
			defaults: "securityContext: {runAsNonRoot: true}",
			want:     []string{"/spec/initContainers/0/securityContext/runAsNonRoot false", `/spec/securityContext {"runAsNonRoot":true}`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			defaults := pod(t, c.defaults)
			var got []string
			filled := pod(t, c.own)
			merge.Under(filled, defaults)
			for _, op := range merge.Diff(pod(t, c.own), filled) {
				equal(t, op.Op, "add")
				got = append(got, op.Path+" "+string(op.Value))
			}
			equal(t, got, c.want)
			equal(t, defaults, pod(t, c.defaults))
		})
	}
}

func TestFields(t *testing.T) {
	equal(t, merge.Fields(pod(t, "tolerations: [{key: a}], containers: [{name: c, env: [{name: A}], securityContext: {runAsUser: 1}}]")),
		map[string]merge.Field{
			"spec.containers[c].env[A]":                    {Pointer: "/spec/containers/0/env/0", Value: `{"name":"A"}`},
			"spec.containers[c].securityContext.runAsUser": {Pointer: "/spec/containers/0/securityContext/runAsUser", Value: "1"},
			"spec.tolerations":                             {Pointer: "/spec/tolerations", Value: `[{"key":"a"}]`},
			"status":                                       {Pointer: "/status", Value: "{}"},
		})
}
