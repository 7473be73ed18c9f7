package image

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// A Mirror makes this program read the images named From at To. Each is a registry, with or without a path.
// It does not change what a node pulls.
type Mirror struct {
	From, To  string
	PlainHTTP bool
}

// ParseMirror reads FROM=TO. TO is read over plain HTTP if it starts with
// http://, or if it has no scheme and FROM would itself be read over plain HTTP, as localhost is.
func ParseMirror(text string) (Mirror, error) {
	from, to, _ := strings.Cut(text, "=")
	to, plain := strings.CutPrefix(to, "http://")
	to, secure := strings.CutPrefix(to, "https://")
	from, isLocal, fromErr := parsePrefix(from)
	to, _, toErr := parsePrefix(to)
	if fromErr != nil || toErr != nil {
		return Mirror{}, fmt.Errorf("%q is not a mirror; write FROM=TO, such as localhost:5001=http://kind-registry:5000", text)
	}
	return Mirror{From: from, To: to, PlainHTTP: plain || (!secure && isLocal)}, nil
}

// String returns the form that ParseMirror reads, with the scheme spelled out.
func (m Mirror) String() string {
	if m.PlainHTTP {
		return m.From + "=http://" + m.To
	}
	return m.From + "=https://" + m.To
}

// parsePrefix reads REGISTRY[/PATH]. It returns the canonical spelling, and whether that registry is read without TLS.
func parsePrefix(text string) (prefix string, isPlainHTTP bool, err error) {
	host, path, _ := strings.Cut(strings.TrimSuffix(text, "/"), "/")
	registry, err := name.NewRegistry(host, name.StrictValidation)
	if err == nil && path != "" {
		_, err = name.NewRepository("example.test/" + path + "/x")
	}
	return strings.TrimSuffix(registry.Name()+"/"+path, "/"), registry.Scheme() == "http", err
}

// below returns the part of a path that follows a prefix. The prefix must end at a segment boundary.
func below(repository, prefix string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(repository, prefix)
	return rest, ok && (rest == "" || rest[0] == '/')
}

// mirrored returns where a reference is read: at the mirror with the longest match, or else at its own registry.
func (o *Options) mirrored(ref name.Reference) name.Reference {
	var best Mirror
	repository := ref.Context().Name()
	for _, m := range o.Mirrors {
		if rest, ok := below(ref.Context().Name(), m.From); ok && len(m.From) > len(best.From) {
			best = m
			repository = m.To + rest
		}
	}
	// Parse the host separately: with no dot or port, it would be taken for a path on Docker Hub.
	host, path, _ := strings.Cut(repository, "/")
	var options []name.Option
	if best.PlainHTTP || slices.Contains(o.PlainHTTP, host) {
		options = append(options, name.Insecure)
	}
	registry, err := name.NewRegistry(host, options...)
	if err != nil {
		return ref
	}
	if _, ok := ref.(name.Digest); ok {
		return registry.Repo(path).Digest(ref.Identifier())
	}
	return registry.Repo(path).Tag(ref.Identifier())
}
