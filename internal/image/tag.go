package image

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// A TagLister lists the tags of a reference's repository.
type TagLister interface {
	Tags(ctx context.Context, ref Ref, credentials ...Credential) ([]string, error)
}

// exactVersion also holds for tags that semver refuses, such as 1.2.3-rc.01.
var exactVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+].*)?$`)

// parseRange returns nil for a literal tag. One that is a version, even in part as v0.4 is, is literal.
func parseRange(tag string) *semver.Constraints {
	if _, err := semver.NewVersion(tag); err == nil || exactVersion.MatchString(tag) {
		return nil
	}
	wanted, _ := semver.NewConstraint(tag) // what is no range is a tag
	return wanted
}

// ResolveTag gives a reference the tag, if there is one, in place of its own tag and
// digest. A semver range chooses the highest of the registry's tags that it allows.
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
		return ref.WithTag(best.Original())
	case highest != nil:
		return Ref{}, fmt.Errorf("no tag of %s is in the range %q; its highest version is %s",
			ref.Repository(), tag, highest.Original())
	}
	return Ref{}, fmt.Errorf("no tag of %s is in the range %q, since none is a version", ref.Repository(), tag)
}

func isBetter(version, best *semver.Version) bool {
	if best == nil || version.GreaterThan(best) {
		return true
	}
	// Of v1.2 and v1.2.0, the longer is the one that does not move.
	return version.Equal(best) && len(version.Original()) > len(best.Original())
}
