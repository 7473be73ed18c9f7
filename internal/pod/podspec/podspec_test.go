package podspec_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const function = "registry.example/f:v1.0.0"

func build(t *testing.T, name, template string, settings podspec.Settings) *podspec.Spec {
	t.Helper()
	ref, err := image.Parse(name)
	if err != nil {
		t.Fatal(err)
	}
	layers := podspec.Template{Source: podspec.BuiltIn}
	if template != "" {
		layers, err = templates.FromFile("template.yaml", []byte(template))
		if err != nil {
			t.Fatal(err)
		}
	}
	spec, _, err := podspec.Build(ref, layers, settings)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func TestWhateverShapesAPodChangesItsHash(t *testing.T) {
	seen := map[string]string{}
	for name, settings := range map[string]podspec.Settings{
		"defaults":      {},
		"network":       {Network: true},
		"service":       {Service: true},
		"ttl":           {TTL: time.Minute},
		"user":          {User: &podspec.User{UID: 1}},
		"entrypoint":    {Entrypoint: []string{"f"}},
		"wrapper image": {WrapperImage: "wrapper"},
		"salt":          {Salt: "x"},
		"secret":        {Secrets: []podspec.SecretMount{{Name: "s", Path: "/s"}}},
		"mount":         {Mounts: []podspec.Mount{{Target: "/m"}}},
		"labels":        {Labels: map[string]string{"a": "1", "b": "2", "c": "3"}},
	} {
		hash := build(t, function, "", settings).Hash
		if other, taken := seen[hash]; taken {
			t.Errorf("%s and %s share pods", name, other)
		}
		seen[hash] = name
		if build(t, function, "", settings).Hash != hash {
			t.Errorf("%s: the hash is not stable", name)
		}
	}
}

func TestNamesSuitAService(t *testing.T) {
	for name, want := range map[string]string{
		function:                  "f-",
		"registry.example/a_b.c":  "a-b-c-",
		"registry.example/3scale": "fn-3scale-",
		"registry.example/" + strings.Repeat("x", 99): strings.Repeat("x", 32) + "-",
	} {
		got := build(t, name, "", podspec.Settings{}).Name(99)
		if !strings.HasPrefix(got, want) || len(validation.IsDNS1035Label(got+"-service")) > 0 {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestFactsAreReadBack(t *testing.T) {
	settings := podspec.Settings{TTL: time.Minute, Concurrency: 4, Network: true, Service: true, Token: true}
	pod := build(t, function, "", settings).Pod(podspec.PodOptions{Namespace: "ns"})
	if podspec.TTL(pod) != time.Minute || podspec.Concurrency(pod) != 4 || !podspec.HasNetwork(pod) || podspec.Token(pod) == "" {
		t.Errorf("got %v", templating.Function(pod).Env)
	}
	plain := build(t, function, "", podspec.Settings{}).Pod(podspec.PodOptions{Namespace: "ns"})
	if podspec.HasNetwork(plain) || podspec.Concurrency(plain) != 1 || !podspec.IsOurs(plain) {
		t.Errorf("got %v", plain)
	}
	plain.Name = "a-copy"
	if podspec.IsOurs(plain) {
		t.Error("a copy of our labels made a pod ours")
	}
}

func TestTemplateCannotKeepAPodFromRetiring(t *testing.T) {
	const template = "kind: Pod\nspec: {restartPolicy: Always, containers: [{name: function}, {name: proxy, image: proxy}]}"
	pod := build(t, function, template, podspec.Settings{}).Pod(podspec.PodOptions{Namespace: "ns"})
	if pod.Spec.RestartPolicy != corev1.RestartPolicyOnFailure || len(pod.Spec.Containers) != 1 || !podspec.NeedsReady(pod) {
		t.Errorf("got %v", pod.Spec)
	}
}

func TestSettingsWinOverTheTemplateAndTheDefaults(t *testing.T) {
	const template = "kind: Pod\nspec: {containers: [{name: function, resources: {limits: {memory: 1Gi, cpu: 1}}}]}"
	settings := podspec.Settings{Limits: corev1.ResourceList{"memory": resource.MustParse("32Mi")}}
	got := templating.Function(build(t, function, template, settings).Pod(podspec.PodOptions{Namespace: "ns"})).Resources
	// The default request, of 64Mi, would be over the limit.
	if got.Limits.Memory().String() != "32Mi" || got.Requests.Memory().String() != "32Mi" || got.Limits.Cpu().String() != "1" {
		t.Errorf("got %v", got)
	}
}

func TestEntrypointIsNotExpandedByTheKubelet(t *testing.T) {
	pod := build(t, function, "", podspec.Settings{Entrypoint: []string{"echo", "$(HOME)"}}).BasePod()
	if command := templating.Function(pod).Command; !slices.Equal(command, []string{"echo", "$$(HOME)"}) {
		t.Errorf("got %q", command)
	}
}
