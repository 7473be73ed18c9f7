package podspec_test

import (
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

func podOf(t *testing.T, spec string) *corev1.Pod {
	t.Helper()
	pod := new(corev1.Pod)
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return pod
}

func TestTheAuthorWinsOverTheClusterTemplate(t *testing.T) {
	for name, c := range map[string]struct{ template, own, want string }{
		"maps are filled key by key": {
			`{nodeSelector: {a/b: cluster, c: cluster}}`,
			`{nodeSelector: {c: own}, containers: [{name: c, image: i}]}`,
			`{nodeSelector: {a/b: cluster, c: own}, containers: [{name: c, image: i}]}`,
		},
		"a probe, a variable and a volume are taken whole": {
			`{volumes: [{name: v, emptyDir: {}}], containers: [{name: function, env: [{name: A, value: x}], readinessProbe: {grpc: {port: 1}, periodSeconds: 9}}]}`,
			`{volumes: [{name: v, secret: {}}], containers: [{name: c, image: i, env: [{name: A}], readinessProbe: {exec: {}}}]}`,
			`{volumes: [{name: v, secret: {}}], containers: [{name: c, image: i, env: [{name: A}], readinessProbe: {exec: {}}}]}`,
		},
		"the pod's uid is not overridden, and root may start": {
			`{securityContext: {runAsNonRoot: true, fsGroup: 3}, containers: [{name: function, securityContext: {runAsUser: 5}}]}`,
			`{securityContext: {runAsUser: 0}, containers: [{name: c, image: i}]}`,
			`{securityContext: {runAsUser: 0, runAsNonRoot: true, fsGroup: 3}, containers: [{name: c, image: i, securityContext: {runAsNonRoot: false}}]}`,
		},
		"the argv is never a default, and a sidecar is native": {
			`{containers: [{name: function, command: [/wrapper-server-tools/wrapper-server], args: [--port, "1"]}, {name: s, image: s}]}`,
			`{containers: [{name: c, image: i}]}`,
			`{initContainers: [{name: s, image: s, restartPolicy: Always}], containers: [{name: c, image: i}]}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			cluster, err := podspec.ParseCluster(&corev1.ConfigMap{Data: map[string]string{"template": "spec: " + c.template}})
			if err != nil {
				t.Fatal(err)
			}
			completion := podspec.Complete(podOf(t, c.own))
			if err := completion.AddClusterTemplate(cluster); err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(podOf(t, c.want).Spec, completion.Pod.Spec); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestRestrictKeepsWhatTheAuthorWrote(t *testing.T) {
	completion := podspec.Complete(podOf(t, `{securityContext: {seccompProfile: {type: Localhost}, runAsGroup: 3}, containers: [
  {name: function, image: root, securityContext: {capabilities: {add: [NET_BIND_SERVICE]}}},
  {name: s, image: user, securityContext: {allowPrivilegeEscalation: true, capabilities: {drop: [KILL]}}}]}`))
	if err := completion.Restrict(func(image string) bool { return image == "user" }); err != nil {
		t.Fatal(err)
	}
	want := podOf(t, `{securityContext: {seccompProfile: {type: Localhost}, runAsGroup: 3}, containers: [
  {name: function, image: root, securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, runAsUser: 65534, capabilities: {add: [NET_BIND_SERVICE], drop: [ALL]}}},
  {name: s, image: user, securityContext: {allowPrivilegeEscalation: true, runAsNonRoot: true, capabilities: {drop: [KILL]}}}]}`)
	if diff := cmp.Diff(want, completion.Pod); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestArchitectureRule(t *testing.T) {
	for _, c := range []struct{ function, wrapper, template, want string }{
		{"amd64 arm64 s390x", "amd64 arm64", "", "no rule"},
		{"amd64 arm64", "arm64", "", "arm64"},
		{"amd64", "amd64 arm64", "", "amd64"},
		{"", "amd64", "", "amd64"},
		{"amd64", "", "", "amd64"},
		{"arm64", "amd64", "", "the function's image is for arm64, and fnrunner's wrapper for amd64"},
		{"arm64", "amd64", "metadata: {annotations: {fnrunner.dev/any-architecture: 'true'}}", "no rule"},
		{"amd64", "amd64", "spec: {nodeSelector: {kubernetes.io/arch: amd64}}", "no rule"},
	} {
		pod, err := podspec.Fill(build(t, function, c.template, podspec.Settings{}).Pod(podspec.PodOptions{Namespace: "n"}),
			podspec.Wrapper{Image: "w", Architectures: strings.Fields(c.wrapper)},
			image.Config{Cmd: []string{"fn"}, Architectures: strings.Fields(c.function)})
		got := "no rule"
		if err != nil {
			got, _, _ = strings.Cut(err.Error(), ";")
		} else if pod.Spec.Affinity != nil {
			terms := pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
			got = strings.Join(terms[0].MatchExpressions[0].Values, " ")
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestShortNamesAreQualified(t *testing.T) {
	for written, want := range map[string]string{
		"acme/fn:v1": "docker.io/acme/fn:v1", "fn": "docker.io/library/fn", "localhost/fn": "localhost/fn", "r.test/fn": "r.test/fn",
	} {
		config := image.Config{Digest: "sha256:1", Cmd: []string{"fn"}}
		pod, err := podspec.Fill(podOf(t, "containers: [{name: c, image: '"+written+"'}]"), podspec.Wrapper{Image: "w"}, config)
		if err != nil || podspec.Image(pod) != want+"@sha256:1" {
			t.Errorf("%s: got %v, %v", written, pod, err)
		}
	}
}
