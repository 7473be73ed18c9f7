package image

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/Masterminds/semver/v3"
)

// DefaultPrefix is where kpt's catalog of functions lives.
const DefaultPrefix = "ghcr.io/kptdev/krm-functions-catalog"

// ErrNoVersions means that a range was given for a repository with no version tags at all.
var ErrNoVersions = errors.New("it has no tag that is a version")

// WithPrefix completes a name that has no slash.
func WithPrefix(ref, prefix string) string {
	if strings.Contains(ref, "/") {
		return ref
	}
	return strings.TrimSuffix(prefix, "/") + "/" + ref
}

// WithLatest spells out the tag of a reference that has neither tag nor digest.
func WithLatest(ref string) string {
	if _, tag, digest := Split(ref); tag == "" && digest == "" {
		return ref + ":latest"
	}
	return ref
}

// A TagLister lists a repository's tags.
type TagLister interface {
	Tags(ctx context.Context, repository string, credentials ...Credential) ([]string, error)
}

// IsRange reports whether a tag is a semver range. One that is a version, even in part as v0.4 is, is literal.
func IsRange(tag string) bool {
	if _, err := semver.NewVersion(tag); err == nil || exactVersion.MatchString(tag) {
		return false
	}
	_, err := semver.NewConstraint(tag)
	return err == nil
}

// exactVersion also holds for tags that semver refuses, such as 1.2.3-rc.01.
var exactVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+([-+].*)?$`)

// WithTag gives a reference the tag in place of its own tag and digest. A
// semver range chooses the highest of the registry's tags that it allows.
func WithTag(ctx context.Context, ref, tag string, registry TagLister) (string, error) {
	if tag == "" {
		return ref, nil
	}
	repository, _, _ := Split(ref)
	if !IsRange(tag) {
		return repository + ":" + tag, nil
	}
	wanted, err := semver.NewConstraint(tag)
	if err != nil {
		return "", err
	}
	tags, err := registry.Tags(ctx, repository)
	if err != nil {
		return "", fmt.Errorf("cannot resolve the range %q: %w", tag, err)
	}
	var best, highest *semver.Version
	for _, candidate := range tags {
		version, err := semver.NewVersion(candidate)
		if err != nil || strings.Contains(candidate, "-git-") {
			continue
		}
		if highest == nil || version.GreaterThan(highest) {
			highest = version
		}
		// Of v1.2 and v1.2.0, the longer is the one that does not move.
		if wanted.Check(version) && (best == nil || version.GreaterThan(best) || version.Equal(best) && len(candidate) > len(best.Original())) {
			best = version
		}
	}
	switch {
	case best != nil:
		return repository + ":" + best.Original(), nil
	case highest != nil:
		return "", fmt.Errorf("no tag of %s is in the range %q; its highest version is %s", repository, tag, highest.Original())
	}
	return "", fmt.Errorf("no tag of %s is in the range %q: %w", repository, tag, ErrNoVersions)
}
