package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A config is all that the operator has said about pods, at one time.
type config struct {
	template podspec.Template
	// err is set while there has never been a usable template. Running without one would drop its restrictions.
	err       error
	podCache  []podCacheEntry
	functions []functionConfigSpec
}

// A podCacheEntry is an image of --pod-cache-config. A zero or bad value stands for the flag's.
type podCacheEntry struct {
	Name, TimeToLive                              string
	MaxWaitlistLength, MaxParallelPodsPerFunction int
	Resources                                     corev1.ResourceRequirements
}

// parsePodCache reads a list of entries, or the older map from image to duration.
func parsePodCache(text []byte) (entries []podCacheEntry, err error) {
	var durations map[string]string
	if yaml.Unmarshal(text, &durations) != nil {
		err = yaml.Unmarshal(text, &entries)
	}
	for _, name := range slices.Sorted(maps.Keys(durations)) {
		entries = append(entries, podCacheEntry{Name: name, TimeToLive: durations[name]})
	}
	return entries, err
}

// reload keeps each part that cannot be read as it was. It polls, since Porch's Role may not watch ConfigMaps.
func (p *pods) reload(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	before := cmp.Or(p.config.Load(), &config{err: errors.New("the pod template has not been read")})
	next := *before
	p.reloadTemplate(ctx, &next)
	if entries, err := readPodCache(p.opts.podCache); err != nil {
		p.logError("cannot read --pod-cache-config", err)
	} else {
		next.podCache = entries
	}
	if functions, err := p.readFunctionConfigs(ctx, len(before.functions) > 0); err != nil {
		p.logError("cannot read the FunctionConfigs", err)
	} else {
		next.functions = functions
	}
	if err := p.copyPullSecret(ctx); err != nil {
		p.logError("cannot read the pull secret", err)
	}
	if reflect.DeepEqual(before, &next) {
		return
	}
	for _, warning := range next.template.Warnings {
		p.warn(warning)
	}
	p.config.Store(&next)
	if p.binaries != nil {
		p.binaries.update(next.binaries(p.opts.prefix))
	}
}

func (p *pods) reloadTemplate(ctx context.Context, next *config) {
	cluster, err := p.readClusterTemplate(ctx, next.template.Cluster())
	if err != nil {
		next.err = err
		return
	}
	next.template = next.template.Over(cluster)
	template, err := p.readTemplate(ctx, next.template)
	if err == nil {
		next.template = template.Over(cluster)
		next.err = nil
		return
	}
	p.logError("cannot read the pod template", err)
	if next.err != nil {
		next.err = fmt.Errorf("the pod template: %w", kube.Explain(err))
	}
}

// readClusterTemplate keeps the last good one, and fails if there is none.
// Without fnrunner's own installation, nobody may read it.
func (p *pods) readClusterTemplate(ctx context.Context, before *podspec.Template) (*podspec.Template, error) {
	template, err := templates.LoadCluster(ctx, p.core)
	if err == nil || isAbsent(err, before != nil) {
		return template, nil
	}
	p.logError("cannot read the cluster's template", err)
	if before == nil || (before.Source == "" && errors.Is(err, templates.ErrBrokenCluster)) {
		return nil, err
	}
	return before, nil
}

func readPodCache(name string) ([]podCacheEntry, error) {
	text, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return parsePodCache(text)
}

// isAbsent reports whether an optional object is not there. Older Roles may not read
// the newer objects at all; but a right that was lost is no sign that the object has gone.
func isAbsent(err error, hadIt bool) bool {
	return apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !hadIt)
}

func (p *pods) readTemplate(ctx context.Context, before podspec.Template) (podspec.Template, error) {
	if p.opts.template != "" {
		return templates.LoadConfigMap(ctx, p.core, p.home, p.opts.template)
	}
	return templates.LoadRunner(ctx, p.core, p.opts.namespace, templates.IsPodTemplate(before))
}

// podsForOneOfPorchs makes up for running one call at a time. Porch's limits count pods that run any number at once.
const podsForOneOfPorchs = 16

// publicPrefixes are where Porch takes images to need no pull secret.
var publicPrefixes = []string{"gcr.io/kpt-fn/", image.DefaultPrefix + "/"}

func (c *config) settingsFor(ref image.Ref, o *options) (podspec.Settings, pool.Policy) {
	settings := podspec.Settings{
		WrapperImage:         o.wrapperImage,
		WrapperArchitectures: version.Architectures(),
		Service:              true,
		Token:                true,
		TokenOfNamedAccount:  !o.harden,
		Network:              !o.harden,
		TTL:                  o.ttl,
		Rewrites:             o.rewrites,
	}
	policy := pool.Policy{EagerPods: o.maxPods, GrowAt: o.growAt, MaxQueue: o.maxQueue}
	running, _ := slices.Concat(c.template.Rewrites(), o.rewrites).Apply(ref) // building the pod reports it
	isPublic := slices.ContainsFunc(publicPrefixes, func(prefix string) bool {
		return strings.HasPrefix(running.Repository(), prefix)
	})
	if o.private && !isPublic {
		settings.PullSecrets = []string{o.authSecret}
	}
	override := func(ttl string, maxPods, growAt int) {
		if d, err := time.ParseDuration(ttl); err == nil && d > 0 {
			settings.TTL = d
		}
		policy.EagerPods = cmp.Or(max(maxPods, 0), policy.EagerPods)
		policy.GrowAt = cmp.Or(max(growAt, 0), policy.GrowAt)
	}
	for _, entry := range c.podCache {
		if named, err := image.Parse(image.WithPrefix(entry.Name, o.prefix)); err == nil && named.WithLatest() == ref {
			override(entry.TimeToLive, entry.MaxParallelPodsPerFunction, entry.MaxWaitlistLength)
			settings.Requests = entry.Resources.Requests
			settings.Limits = entry.Resources.Limits
			break
		}
	}
	for _, f := range c.functions {
		if e := f.PodExecutor; e != nil && slices.Contains(f.repositories(o.prefix), ref.Repository()) {
			override(e.TimeToLive, e.MaxParallelExecutions, e.PreferredMaxQueueLength)
			settings.Edit = e.TemplateOverrides.apply
			break
		}
	}
	limit := policy.EagerPods * podsForOneOfPorchs
	if o.harden {
		limit = max(policy.EagerPods, pool.DefaultMaxPods)
	}
	policy.MaxPods = cmp.Or(c.template.MaxPods(), limit)
	return settings, policy
}

func (c *config) warmImages(o *options) (refs []string) {
	for _, entry := range c.podCache {
		refs = append(refs, image.WithPrefix(entry.Name, o.prefix))
	}
	for _, f := range c.functions {
		if f.PodExecutor != nil && len(f.PodExecutor.Tags) > 0 {
			refs = append(refs, tagged(f.repositories(o.prefix)[0], f.PodExecutor.Tags[0]))
		}
	}
	return refs
}
