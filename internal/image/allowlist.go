package image

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/repopattern"
)

// ErrNotAllowed means that an image is outside an Allowlist.
var ErrNotAllowed = errors.New("it is not on the list that the operator set with --allowed-images")

// An Allowlist holds the repositories whose images may run. An empty list allows every image.
type Allowlist []repopattern.Pattern

// ParseAllowlist reads whole repository names, and prefixes that end in "/*".
func ParseAllowlist(texts []string) (Allowlist, error) {
	var list Allowlist
	for _, text := range texts {
		pattern, ok := repopattern.Parse(text)
		if !ok {
			return nil, fmt.Errorf("%q must be REGISTRY/PATH or REGISTRY[/PATH]/*, with no tag or digest", text)
		}
		list = append(list, pattern)
	}
	return list, nil
}

// Check returns an error for an image that is not allowed.
func (l Allowlist) Check(ref Ref) error {
	if len(l) == 0 || repopattern.MatchAny(l, ref.Remote()) {
		return nil
	}
	names := make([]string, len(l))
	for i, pattern := range l {
		names[i] = string(pattern)
	}
	return fmt.Errorf("the image %s may not run here: %w (%s)", ref, ErrNotAllowed, strings.Join(names, ", "))
}
