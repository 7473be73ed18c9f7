package runner

import (
	"strings"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

const (
	// maxImageLabels bounds the values of the metrics' image label, since callers can name any number of images.
	maxImageLabels = 100
	// maxUnprovenLabels is how many of those may go to names that have never had a successful
	// call. Mistyped names therefore cannot take the place of the functions that are in use.
	maxUnprovenLabels = 20
	// otherImages is the label of every image that has none of its own.
	otherImages = "other"
)

// imageLabels chooses the values of the image label. An image keeps its value until the runner restarts.
type imageLabels struct {
	mu sync.Mutex
	// hasSucceeded has a key for each value, and says whether that image has had a successful call.
	hasSucceeded map[string]bool
	unproven     int
}

// labelFor returns an image's name without its digest, or otherImages.
func (l *imageLabels) labelFor(name string, succeeded bool) string {
	if _, err := image.Parse(name); err != nil {
		return otherImages
	}
	label, _, _ := strings.Cut(name, "@")
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasSucceeded == nil {
		l.hasSucceeded = map[string]bool{}
	}
	wasProven, isKnown := l.hasSucceeded[label]
	switch {
	case isKnown && !wasProven && succeeded:
		l.unproven--
	case isKnown:
	case len(l.hasSucceeded) >= maxImageLabels || (!succeeded && l.unproven >= maxUnprovenLabels):
		return otherImages
	case !succeeded:
		l.unproven++
	}
	l.hasSucceeded[label] = wasProven || succeeded
	return label
}
