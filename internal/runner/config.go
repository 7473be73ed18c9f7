package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// podsPerPorchPod scales Porch's limits on pods. One of Porch's pods runs any number of calls at once, and ours run one.
const podsPerPorchPod = 16

// maxParallelAnnotation records a FunctionConfig's maxParallelExecutions on its pods.
const maxParallelAnnotation = "fnrunner.dev/max-parallel-executions"

// publicPrefixes are the repositories whose images Porch pulls without its pull secret.
var publicPrefixes = []string{"gcr.io/kpt-fn/", image.DefaultPrefix + "/"}

// A config is a snapshot of the operator's settings that can change while the runner runs. It is never modified.
type config struct {
	template  podspec.Template
	podCache  []podCacheEntry
	functions []functionConfig

	// Each of these errors is set while its part has no good version to use.
	clusterTemplateErr, templateErr, functionsErr error
}

// Template implements engine.TemplateSource. It fails while any part of the config is unknown,
// because a pod that was built without that part would lack the operator's restrictions.
func (c *config) Template(context.Context) (*podspec.Template, error) {
	if err := cmp.Or(c.clusterTemplateErr, c.templateErr, c.functionsErr); err != nil {
		return nil, err
	}
	return &c.template, nil
}

// A podCacheEntry is one image of --pod-cache-config. As in Porch, a zero or invalid value means the flag's value.
type podCacheEntry struct {
	Name                       string
	TimeToLive                 string
	MaxWaitlistLength          int
	MaxParallelPodsPerFunction int
	Resources                  corev1.ResourceRequirements
}

// parsePodCache reads a list of entries, or the map from image to TTL that older Porch releases use.
func parsePodCache(text []byte) ([]podCacheEntry, error) {
	var entries []podCacheEntry
	var ttls map[string]string
	if yaml.Unmarshal(text, &ttls) != nil {
		err := yaml.Unmarshal(text, &entries)
		return entries, err
	}
	for _, name := range slices.Sorted(maps.Keys(ttls)) {
		entries = append(entries, podCacheEntry{Name: name, TimeToLive: ttls[name]})
	}
	return entries, nil
}

// settingsFor returns how an image's pods are built and scaled. The flags come first, then
// the image's entry in the pod cache file, and then its FunctionConfig.
func (c *config) settingsFor(ref image.Ref, o *options) (podspec.Settings, pool.Policy) {
	settings := podspec.Settings{
		WrapperImage:         o.wrapperImage,
		WrapperArchitectures: version.Architectures(),
		Service:              true,
		Token:                true,
		TokenOfNamedAccount:  !o.harden,
		Network:              !o.harden,
		TTL:                  o.podTTL,
		Rewrites:             o.rewrites,
	}
	if o.privateRegistries && !c.isPublic(ref, o) {
		settings.PullSecrets = []string{o.authSecretName}
	}
	policy := pool.Policy{EagerPods: o.maxPods, GrowAt: o.growAt, MaxQueue: o.maxQueue}
	override := func(ttl string, maxPods, growAt int) {
		if d, err := time.ParseDuration(ttl); err == nil && d > 0 {
			settings.TTL = d
		}
		if maxPods > 0 {
			policy.EagerPods = maxPods
		}
		if growAt > 0 {
			policy.GrowAt = growAt
		}
	}
	entry := c.podCacheEntryFor(ref, o.prefix)
	override(entry.TimeToLive, entry.MaxParallelPodsPerFunction, entry.MaxWaitlistLength)
	settings.Requests = maps.Clone(entry.Resources.Requests)
	settings.Limits = maps.Clone(entry.Resources.Limits)
	f, hasConfig := c.functionConfigFor(ref)
	if hasConfig {
		override(f.pods.TimeToLive, f.pods.MaxParallelExecutions, f.pods.PreferredMaxQueueLength)
		f.override(&settings)
	}
	limit := policy.EagerPods * podsPerPorchPod
	if o.harden {
		limit = max(policy.EagerPods, pool.DefaultMaxPods)
	}
	policy.MaxPods = cmp.Or(c.template.MaxPods(), limit)
	if hasConfig && f.pods.MaxParallelExecutions > 0 {
		capCalls(f.pods.MaxParallelExecutions, &settings, &policy)
	}
	return settings, policy
}

// capCalls bounds the calls that run at once, across all replicas. Replicas share pods
// by name, so it is enough to bound the pods, and to let each run one call.
func capCalls(limit int, settings *podspec.Settings, policy *pool.Policy) {
	policy.MaxPods = min(policy.MaxPods, limit)
	settings.Concurrency = 1
	// The pool uses every pod that exists. With the limit in the pods' spec, a lower limit gets new pods.
	settings.Annotations = map[string]string{maxParallelAnnotation: strconv.Itoa(limit)}
}

// isPublic reports whether an image, after any rewrite rule, is in kpt's catalog.
func (c *config) isPublic(ref image.Ref, o *options) bool {
	// Ignore the error: building the pod reports it.
	running, _ := slices.Concat(c.template.Rewrites(), o.rewrites).Apply(ref)
	return slices.ContainsFunc(publicPrefixes, func(prefix string) bool {
		return strings.HasPrefix(running.Repository(), prefix)
	})
}

// podCacheEntryFor returns the first entry for an image, or the zero value.
func (c *config) podCacheEntryFor(ref image.Ref, defaultPrefix string) podCacheEntry {
	for _, entry := range c.podCache {
		named, err := image.Parse(image.WithPrefix(entry.Name, defaultPrefix))
		if err == nil && named.WithLatest() == ref {
			return entry
		}
	}
	return podCacheEntry{}
}

// functionConfigFor returns the first FunctionConfig that has a podExecutor for an image.
func (c *config) functionConfigFor(ref image.Ref) (functionConfig, bool) {
	for _, f := range c.functions {
		if f.pods != nil && slices.Contains(f.repositories, ref.Repository()) && f.pods.appliesTo(ref.Tag()) {
			return f, true
		}
	}
	return functionConfig{}, false
}

// warmImages returns the images that get a pod at start-up. Like Porch, it takes only
// the first prefix and the first tag of a FunctionConfig, and skips a range.
func (c *config) warmImages() []string {
	var names []string
	for _, entry := range c.podCache {
		names = append(names, entry.Name)
	}
	for _, f := range c.functions {
		if f.pods != nil && len(f.pods.Tags) > 0 && !image.IsRange(f.pods.Tags[0]) {
			names = append(names, withTagOrDigest(f.repositories[0], f.pods.Tags[0]))
		}
	}
	return names
}

// binaryRules returns the binaries that FunctionConfigs name.
func (c *config) binaryRules() []binaryRule {
	var rules []binaryRule
	for _, f := range c.functions {
		for _, repository := range f.repositories {
			for _, tag := range f.binary.Tags {
				rules = append(rules, binaryRule{image: withTagOrDigest(repository, tag), path: f.binary.Path})
			}
		}
	}
	return rules
}

func withTagOrDigest(repository, tag string) string {
	if strings.HasPrefix(tag, "sha256:") {
		return repository + "@" + tag
	}
	return strings.TrimSuffix(repository+":"+tag, ":")
}
