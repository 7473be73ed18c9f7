package image

import (
	"errors"
	"fmt"
	"strings"
)

// A Rewrite makes pods run the images named From from To. Each is a registry, with or without a path.
type Rewrite struct {
	// From is in its canonical spelling, and To as it was written.
	From string
	To   string
}

// Rewrites is a list of rules. The longest match wins, and among equal matches the last.
type Rewrites []Rewrite

// ParseRewrite reads FROM=TO.
func ParseRewrite(text string) (Rewrite, error) {
	from, to, _ := strings.Cut(text, "=")
	from = strings.TrimSpace(from)
	to = strings.TrimSuffix(strings.TrimSpace(to), "/")
	source, _, fromErr := parsePrefix(from)
	_, _, toErr := parsePrefix(to)
	if fromErr != nil || toErr != nil || !namesRegistry(from) || !namesRegistry(to) {
		return Rewrite{}, fmt.Errorf("%q is not a rewrite rule; write FROM=TO, each as REGISTRY[/PATH] in lower case "+
			"with no scheme, tag or *, such as ghcr.io/kptdev=registry.example/kpt", text)
	}
	return Rewrite{From: source, To: to}, nil
}

// namesRegistry reports whether a name's first segment is a host and not part of a path, by Docker's rule.
func namesRegistry(text string) bool {
	host, _, _ := strings.Cut(text, "/")
	isHost := strings.ContainsAny(host, ".:") || host == "localhost"
	return isHost && !strings.Contains(text, "://") && !strings.ContainsAny(host, "*=")
}

// ParseRewrites reads a rule from each line. A # begins a comment.
func ParseRewrites(text string) (Rewrites, error) {
	var rules Rewrites
	var errs []error
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff"), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		rule, err := ParseRewrite(line)
		if err != nil {
			errs = append(errs, fmt.Errorf("line %d: %w", i+1, err))
			continue
		}
		rules = append(rules, rule)
	}
	return rules, errors.Join(errs...)
}

func (r Rewrite) String() string { return familiar(r.From) + "=" + r.To }

// familiar replaces index.docker.io, which is go-containerregistry's name for Docker Hub, with docker.io.
func familiar(repository string) string {
	if rest, ok := below(repository, "index.docker.io"); ok {
		return "docker.io" + rest
	}
	return repository
}

// Apply returns the name that a pod runs. It keeps the tag and the digest, and does not rewrite its own result.
func (rules Rewrites) Apply(ref Ref) (Ref, error) {
	var best Rewrite
	var path string
	for _, rule := range rules {
		rest, ok := below(ref.Remote().Context().Name(), rule.From)
		if ok && len(rule.From) >= len(best.From) {
			best = rule
			path = rest
		}
	}
	if best.From == "" {
		return ref, nil
	}
	if !strings.Contains(best.To+path, "/") {
		return Ref{}, fmt.Errorf("the rewrite rule %s leaves %s with no repository; add a path after %s", best, ref, best.To)
	}
	return Parse(best.To + path + strings.TrimPrefix(ref.String(), ref.Repository()))
}
