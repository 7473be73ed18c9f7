package image

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// DefaultPrefix is where kpt's catalog of functions lives.
const DefaultPrefix = "ghcr.io/kptdev/krm-functions-catalog"

// A Ref is a valid image name, as its author wrote it. Refs can be compared with ==.
type Ref struct {
	text string
	// parsed has the kubelet's defaults filled in: Docker Hub, and the tag "latest".
	parsed name.Reference
}

// Parse reads a reference as the kubelet does.
func Parse(text string) (Ref, error) {
	parsed, err := name.ParseReference(text)
	if err != nil || strings.Contains(text, "://") {
		return Ref{}, problem.Errorf(problem.InvalidImage,
			"%q is not an image name; write [REGISTRY/]PATH[:TAG][@sha256:DIGEST], with the path in lower case", text)
	}
	return Ref{text: text, parsed: parsed}, nil
}

// WithPrefix puts a repository prefix before a name that has no slash, as kpt does.
func WithPrefix(text, prefix string) string {
	if strings.Contains(text, "/") {
		return text
	}
	return strings.TrimSuffix(prefix, "/") + "/" + text
}

// Split cuts a name into its parts without validating it. It is for names that are only shown or matched.
func Split(text string) (repository, tag, digest string) {
	repository, digest, _ = strings.Cut(text, "@")
	if i := strings.LastIndexByte(repository, ':'); i > strings.LastIndexByte(repository, '/') {
		return repository[:i], repository[i+1:], digest
	}
	return repository, "", digest
}

func (r Ref) String() string { return r.text }

// Remote returns the reference for go-containerregistry.
func (r Ref) Remote() name.Reference { return r.parsed }

// Repository returns the name without its tag and digest.
func (r Ref) Repository() string {
	repository, _, _ := Split(r.text)
	return repository
}

// Tag returns the tag as written, or "".
func (r Ref) Tag() string {
	_, tag, _ := Split(r.text)
	return tag
}

// Digest returns the digest, or "".
func (r Ref) Digest() string {
	_, _, digest := Split(r.text)
	return digest
}

// WithLatest adds the tag "latest" to a reference that has neither a tag nor a digest.
func (r Ref) WithLatest() Ref {
	if r.Tag() != "" || r.Digest() != "" {
		return r
	}
	latest, _ := r.WithTag("latest") // A valid name stays valid.
	return latest
}

// WithTag returns the reference with a tag in place of its own tag and digest.
func (r Ref) WithTag(tag string) (Ref, error) { return Parse(r.Repository() + ":" + tag) }

// Qualified returns the name with docker.io spelled out where it is implied. CRI-O does not assume that registry.
func (r Ref) Qualified() string {
	if namesRegistry(r.text) && strings.Contains(r.text, "/") {
		return r.text
	}
	return familiar(r.parsed.Context().Name()) + strings.TrimPrefix(r.text, r.Repository())
}

// IsServedBy reports whether a pod's image is the one that the reference asks for: the same
// repository, and the same digest or, if the reference has none, the same tag.
func (r Ref) IsServedBy(running Ref) bool {
	if r.parsed.Context().Name() != running.parsed.Context().Name() {
		return false
	}
	if r.Digest() != "" {
		return r.Digest() == running.Digest()
	}
	return cmp.Or(r.Tag(), "latest") == cmp.Or(running.Tag(), "latest")
}

var fullVersion = regexp.MustCompile(`^v?\d+\.\d+\.\d+$`)

// Floats reports whether a reference is expected to move: it has no digest,
// and its tag is not a full version such as v1.2.3.
func (r Ref) Floats() bool { return r.Digest() == "" && !fullVersion.MatchString(r.Tag()) }
