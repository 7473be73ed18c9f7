package image

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
	"k8s.io/klog/v2"
)

// A TagLister lists the tags of a reference's repository.
type TagLister interface {
	Tags(ctx context.Context, ref Ref, credentials ...Credential) ([]string, error)
}

// exactVersion matches a full version, including those that the semver library refuses, such as 1.2.3-rc.01.
var exactVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+].*)?$`)

// parseRange returns a tag's semver range, or nil if the tag is literal. A version is literal, even a partial one like v0.4.
func parseRange(tag string) *semver.Constraints {
	if _, err := semver.NewVersion(tag); err == nil || exactVersion.MatchString(tag) {
		return nil
	}
	wanted, _ := semver.NewConstraint(tag) // Anything that is not a range is a literal tag.
	return wanted
}

// IsRange reports whether a tag is a semver range.
func IsRange(tag string) bool { return parseRange(tag) != nil }

// TagMatches reports whether a tag equals a pattern, or is a version within a pattern that is a semver range.
func TagMatches(pattern, tag string) bool {
	wanted := parseRange(pattern)
	if wanted == nil {
		return pattern == tag
	}
	version, err := semver.NewVersion(tag)
	return err == nil && wanted.Check(version)
}

// ResolveTag applies a Kptfile's tag field, which replaces the reference's own tag and digest unless it is
// empty. A semver range selects the highest of the registry's tags in that range.
func ResolveTag(ctx context.Context, ref Ref, tag string, registry TagLister) (Ref, error) {
	if tag == "" {
		return ref, nil
	}
	wanted := parseRange(tag)
	if wanted == nil {
		return ref.WithTag(tag)
	}
	tags, err := registry.Tags(ctx, ref)
	if err != nil {
		return Ref{}, fmt.Errorf("cannot resolve the range %q: %w", tag, err)
	}
	var best, highest *semver.Version
	for _, candidate := range tags {
		version, err := semver.NewVersion(candidate)
		if err != nil || strings.Contains(candidate, "-git-") {
			continue
		}
		if isBetter(version, highest) {
			highest = version
		}
		if wanted.Check(version) && isBetter(version, best) {
			best = version
		}
	}
	switch {
	case best != nil:
		klog.FromContext(ctx).V(4).Info("Resolved the semver range", "range", tag, "tags", len(tags), "tag", best.Original())
		return ref.WithTag(best.Original())
	case highest != nil:
		return Ref{}, fmt.Errorf("no tag of %s is in the range %q; its highest version is %s",
			ref.Repository(), tag, highest.Original())
	}
	return Ref{}, fmt.Errorf("no tag of %s is in the range %q, since none is a version", ref.Repository(), tag)
}

// isBetter reports whether a version is higher than the best so far, which may be nil.
func isBetter(version, best *semver.Version) bool {
	if best == nil || version.GreaterThan(best) {
		return true
	}
	// Prefer v1.2.0 to v1.2, because the shorter tag may move.
	return version.Equal(best) && len(version.Original()) > len(best.Original())
}
