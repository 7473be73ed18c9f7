// Package repopattern matches images by their repository, for allow-lists and overlays.
package repopattern

import (
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// A Pattern is a whole repository name, or a prefix that ends in "/*", in its canonical spelling.
type Pattern string

// Parse reads REGISTRY/PATH or REGISTRY[/PATH]/*. It reports false for anything else, such as a name with a tag.
func Parse(text string) (Pattern, bool) {
	// The filler makes a prefix parse as a repository. It has two segments, since Docker Hub puts "library/" before one.
	const filler = "any/image"
	prefix, wildcard := strings.CutSuffix(text, "/*")
	if wildcard {
		text = prefix + "/" + filler
	}
	repository, err := name.NewRepository(text)
	if err != nil || !strings.Contains(text, "/") {
		return "", false
	}
	if wildcard {
		return Pattern(strings.TrimSuffix(repository.Name(), filler) + "*"), true
	}
	return Pattern(repository.Name()), true
}

// Example returns a repository that the pattern matches.
func (p Pattern) Example() string { return strings.Replace(string(p), "*", "function", 1) }

// MatchAny reports whether one of the patterns matches a reference.
func MatchAny(patterns []Pattern, ref name.Reference) bool {
	repository := ref.Context().Name()
	return slices.ContainsFunc(patterns, func(p Pattern) bool {
		if prefix, wildcard := strings.CutSuffix(string(p), "*"); wildcard {
			return strings.HasPrefix(repository, prefix)
		}
		return repository == string(p)
	})
}
