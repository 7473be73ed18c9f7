package runner

import (
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func object(text string) *unstructured.Unstructured {
	o := new(unstructured.Unstructured)
	must(0, o.UnmarshalJSON(must(yaml.YAMLToJSON([]byte(text)))))
	return o
}

func functionConfigObject(spec string) *unstructured.Unstructured {
	return object("{apiVersion: config.porch.kpt.dev/v1alpha1, kind: FunctionConfig, metadata: {name: fn}, spec: " + spec + "}")
}

func testOptions(t *testing.T, args ...string) *options {
	t.Setenv("WRAPPER_SERVER_IMAGE", "r.test/wrapper:v1.0.0")
	return must(parseOptions(append([]string{"--default-image-prefix=r.test"}, args...), io.Discard))
}

func TestSettingsFor(t *testing.T) {
	type result struct {
		TTL         time.Duration
		Policy      pool.Policy
		PullSecrets []string
		Warm        []string
	}
	policy := func(eager, growAt, maxPods int) pool.Policy {
		return pool.Policy{EagerPods: eager, GrowAt: growAt, MaxPods: maxPods, MaxQueue: 256}
	}
	const defaultTTL = 30 * time.Minute
	for name, c := range map[string]struct {
		args           []string
		podCache, spec string
		want           result
	}{
		"the defaults": {want: result{TTL: defaultTTL, Policy: policy(1, 2, 16)}},
		"hardened": {
			args: []string{"--harden", "--max-parallel-pods-per-function=2"},
			want: result{TTL: defaultTTL, Policy: policy(2, 2, pool.DefaultMaxPods)},
		},
		"a pod cache map": {podCache: "fn:v1: 2h", want: result{TTL: 2 * time.Hour, Policy: policy(1, 2, 16), Warm: []string{"fn:v1"}}},
		"a pod cache list": {
			podCache: "[{name: 'fn:v2', timeToLive: 1h}, {name: 'r.test/fn:v1', timeToLive: soon, maxParallelPodsPerFunction: 3}]",
			want:     result{TTL: defaultTTL, Policy: policy(3, 2, 48), Warm: []string{"fn:v2", "r.test/fn:v1"}},
		},
		"a FunctionConfig": {
			spec: "{image: fn, prefixes: [a.test, ''], podExecutor: {tags: [v9, v8], timeToLive: 1m, preferredMaxQueueLength: 5}}",
			want: result{TTL: time.Minute, Policy: policy(1, 5, 16), Warm: []string{"a.test/fn:v9"}},
		},
		"a FunctionConfig for another prefix": {
			spec: "{image: fn, prefixes: [a.test], podExecutor: {timeToLive: 1m}}",
			want: result{TTL: defaultTTL, Policy: policy(1, 2, 16)},
		},
		"a cap on calls": {
			spec: "{image: fn, podExecutor: {maxParallelExecutions: 3}}",
			want: result{TTL: defaultTTL, Policy: policy(3, 2, 3)},
		},
		"a range that has the tag": {
			spec: "{image: fn, podExecutor: {tags: ['>=1, <2'], timeToLive: 1m}}",
			want: result{TTL: time.Minute, Policy: policy(1, 2, 16)},
		},
		"a range that lacks it": {
			spec: "{image: fn, podExecutor: {tags: [v3.0.0, '^2'], timeToLive: 1m}}",
			want: result{TTL: defaultTTL, Policy: policy(1, 2, 16), Warm: []string{"r.test/fn:v3.0.0"}},
		},
		"a private registry": {
			args: []string{"--enable-private-registries"},
			want: result{TTL: defaultTTL, Policy: policy(1, 2, 16), PullSecrets: []string{"auth-secret"}},
		},
		"a rewrite to the catalog": {
			args: []string{"--enable-private-registries", "--image-rewrite=r.test=" + image.DefaultPrefix},
			want: result{TTL: defaultTTL, Policy: policy(1, 2, 16)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := config{podCache: must(parsePodCache([]byte(c.podCache)))}
			if c.spec != "" {
				config.functions = []functionConfig{must(parseFunctionConfig(functionConfigObject(c.spec), "r.test"))}
			}
			settings, policy := config.settingsFor(must(image.Parse("r.test/fn:v1")), testOptions(t, c.args...))
			got := result{TTL: settings.TTL, Policy: policy, PullSecrets: settings.PullSecrets, Warm: config.warmImages()}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// podWith returns the pod of a function that has these templateOverrides, a template and an entry in the pod cache.
func podWith(opts *options, overrides string) *corev1.PodSpec {
	const template = `spec: {containers: [{name: function, env: [{name: FROM, value: template}], resources: {limits: {cpu: 2}}}]}`
	spec := "{image: fn, podExecutor: {templateOverrides: " + overrides + "}}"
	c := config{
		template:  must(templates.FromFile("template", []byte(template))),
		podCache:  must(parsePodCache([]byte("[{name: 'fn:v1', resources: {requests: {cpu: 50m}}}]"))),
		functions: []functionConfig{must(parseFunctionConfig(functionConfigObject(spec), "r.test"))},
	}
	ref := must(image.Parse("r.test/fn:v1"))
	settings, _ := c.settingsFor(ref, opts)
	settings.Token = false // The token is random.
	built, _, err := podspec.Build(ref, c.template, settings)
	pod := must(built, err).Pod(podspec.PodOptions{})
	// These hold the spec's hash.
	pod.Spec.Affinity = nil
	pod.Spec.TopologySpreadConstraints = nil
	return &pod.Spec
}

// Any combination of overrides must change the fields that it names, and leave every default in place.
func TestOverridesChangeOnlyWhatTheyName(t *testing.T) {
	const security, resources = "securityContext", "resources"
	overrides := []struct {
		parent, field string
		apply         func(*corev1.PodSpec)
	}{
		{security, "fsGroup: 2000", func(p *corev1.PodSpec) { p.SecurityContext.FSGroup = new(int64(2000)) }},
		{security, "runAsUser: 77", func(p *corev1.PodSpec) { p.SecurityContext.RunAsUser = new(int64(77)) }},
		{security, "runAsGroup: 0", func(p *corev1.PodSpec) { p.SecurityContext.RunAsGroup = new(int64(0)) }},
		{security, "supplementalGroups: [5]", func(p *corev1.PodSpec) { p.SecurityContext.SupplementalGroups = []int64{5} }},
		{security, "seccompProfile: {type: Localhost, localhostProfile: p}", func(p *corev1.PodSpec) {
			p.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: "Localhost", LocalhostProfile: new("p")}
		}},
		{resources, "requests: {cpu: 10m}", func(p *corev1.PodSpec) {
			p.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("10m")
		}},
		{resources, "limits: {ephemeral-storage: 1Gi}", func(p *corev1.PodSpec) {
			p.Containers[0].Resources.Limits[corev1.ResourceEphemeralStorage] = resource.MustParse("1Gi")
		}},
	}
	opts := testOptions(t, "--harden")
	base := podWith(opts, "{}")
	if *base.SecurityContext.RunAsUser != 65534 || base.Containers[0].Resources.Limits.Memory().IsZero() {
		t.Fatalf("with no overrides, the pod lacks the defaults: %v", base)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		want := base.DeepCopy()
		fields := map[string][]string{}
		for _, o := range overrides {
			if random.IntN(3) == 0 {
				fields[o.parent] = append(fields[o.parent], o.field)
				o.apply(want)
			}
		}
		text := "{securityContext: {" + strings.Join(fields[security], ", ") + "}, " +
			"container: {resources: {" + strings.Join(fields[resources], ", ") + "}}}"
		if diff := cmp.Diff(want, podWith(opts, text)); diff != "" {
			t.Fatalf("%s (-want +got):\n%s", text, diff)
		}
	}
}

func TestAnOverriddenEnvReplacesTheTemplates(t *testing.T) {
	pod := podWith(testOptions(t, "--harden"), `{serviceAccountName: special,
		container: {env: [{name: OWN, value: a}, {name: `+evaluator.EnvNoNetwork+`, value: "false"}]},
		initContainer: {env: [{name: INIT, value: b}]}}`)
	got := map[string]string{"account": pod.ServiceAccountName}
	for _, c := range append(pod.InitContainers, pod.Containers...) {
		for _, variable := range c.Env {
			if !strings.HasPrefix(variable.Name, evaluator.EnvPrefix) || variable.Name == evaluator.EnvNoNetwork {
				got[c.Name+" "+variable.Name] += variable.Value
			}
		}
	}
	want := map[string]string{
		"account":                            "special",
		"function OWN":                       "a",
		"function " + evaluator.EnvNoNetwork: "true",
		"copy-wrapper-server INIT":           "b",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBadFlags(t *testing.T) {
	t.Setenv("WRAPPER_SERVER_IMAGE", "wrapper")
	for arg, want := range map[string]string{
		"false":                     "unexpected argument",
		"--dial=node":               "it must be pod, service or auto",
		"--pod-ttl=0":               "must be positive",
		"--max-request-body-size=0": "from 1 byte to 1 GiB",
		"--max-queue-length=0":      "at least 1",
		"--tls-key-file=key":        "TLS needs both",
		"--tls-client-ca-file=ca":   "TLS needs both",
		"--image-rewrite=a.test":    "is not a rewrite rule",
		"--runtime-image=ruby=a":    "is not a runtime",
	} {
		t.Run(arg, func(t *testing.T) {
			if _, err := parseOptions([]string{arg}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestVerbosityIsSeparateFromTheLogLevel(t *testing.T) {
	for args, want := range map[string]int{"--log-level=5": 0, "-v=4": 4, "--log-level=0 -v=6": 6, "-v=9": maxVerbosity} {
		t.Run(args, func(t *testing.T) {
			_, library := newLoggers(io.Discard, testOptions(t, strings.Fields(args)...))
			if !library.V(want).Enabled() || library.V(want+1).Enabled() {
				t.Errorf("the highest level is not %d", want)
			}
		})
	}
}

func TestBinaryTagsMayBeRanges(t *testing.T) {
	digest := "sha256:" + strings.Repeat("1", 64)
	spec := "{image: fn, binaryExecutor: {path: p, tags: ['~1.2', v2.0, latest, '>=3, <4 || 5.x', '" + digest + "']}}"
	c := config{functions: []functionConfig{must(parseFunctionConfig(functionConfigObject(spec), "r.test:5000"))}}
	for suffix, want := range map[string]bool{
		"fn:v1.2.7": true, "fn:v1.3.0": false, "fn:v1.2.7-rc.1": false, "fn:v1.2.7@" + digest: false, "fn2:v1.2.7": false,
		"fn:v2.0": true, "fn:v2.0.1": false, "fn:latest": true, "fn:dev": false, "fn:5.1.0": true, "fn@" + digest: true,
	} {
		t.Run(suffix, func(t *testing.T) {
			got := false
			for _, rule := range c.binaryRules() {
				got = got || rule.matches("r.test:5000/"+suffix)
			}
			if got != want {
				t.Errorf("got %t, want %t", got, want)
			}
		})
	}
}
