package pool

import (
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

func TestDirectChoosesThePodOrItsService(t *testing.T) {
	ref, err := image.Parse("registry.example/f:v1.0.0")
	if err != nil {
		t.Fatal(err)
	}
	spec, _, err := podspec.Build(ref, podspec.Template{}, podspec.Settings{Service: true})
	if err != nil {
		t.Fatal(err)
	}
	const byIP = "10.0.0.1:9446"
	byService := spec.Service(spec.Pod(podspec.PodOptions{})).Name + ".ci.svc:9446"
	for name, c := range map[string]struct {
		mode                Direct
		ip                  string
		isReady, hasSidecar bool
		want                string
	}{
		"a pod with no address":     {mode: ToPod},
		"a pod that is not ready":   {mode: ToPod, ip: "10.0.0.1", want: byIP},
		"an IPv6 pod":               {mode: ToPod, ip: "fd00::1", want: "[fd00::1]:9446"},
		"a Service with no pod":     {mode: ToService, ip: "10.0.0.1"},
		"a Service":                 {mode: ToService, ip: "10.0.0.1", isReady: true, want: byService},
		"auto":                      {mode: Auto, ip: "10.0.0.1", isReady: true, want: byIP},
		"auto, with a mesh's proxy": {mode: Auto, ip: "10.0.0.1", isReady: true, hasSidecar: true, want: byService},
	} {
		t.Run(name, func(t *testing.T) {
			pod := spec.Pod(podspec.PodOptions{Namespace: "ci"})
			pod.Spec.NodeName = "node"
			pod.Status.PodIP = c.ip
			if c.hasSidecar {
				pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "proxy"})
			}
			if c.isReady {
				running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "function", State: running}}
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			}
			got := ""
			if route := c.mode.Route(pod, spec); route != nil {
				got = route.Authority()
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyAValidRememberedAddressIsUsed(t *testing.T) {
	p := New(Options{Client: &kube.Client{Host: "cluster"}, Namespace: "ci", CacheDir: filepath.Join(t.TempDir(), "cache")})
	defer p.Close()
	want := podAddress{hash: "abc", name: "f-abc-0", port: 9446}
	p.writeAddress("key", want)
	if got, ok := p.readAddress("key"); !ok || got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	file, id := p.addressFile("key")
	for name, text := range map[string]string{
		"another key's":         "other abc f-abc-0 9446",
		"cut short":             id + " abc",
		"a path for a name":     id + " abc ../secrets 9446",
		"a selector for a hash": id + " abc,a=b f-abc-0 9446",
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, ok := p.readAddress("key"); ok {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
