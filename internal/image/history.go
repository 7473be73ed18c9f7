package image

import (
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

var (
	// mentionsTmp matches "tmp" as a whole word or path segment.
	mentionsTmp = regexp.MustCompile(`(^|[^\w.-])tmp\b`)
	// alpineBase matches the first two steps of the official Alpine image, on which kpt's catalog is built, and
	// whose /tmp is empty. Releases before September 2024 record a hash in place of the archive's name.
	alpineBase = regexp.MustCompile(`^ADD (alpine-minirootfs-[\w.-]+\.tar\.gz /\n|file:\w+ in /\nCMD \["/bin/sh"\]\n)`)
	// copyStep captures the destination of a COPY or an ADD, if that is a plain absolute path.
	copyStep = regexp.MustCompile(`^(?:COPY|ADD) .+ (/[\w./+@-]*)$`)
	// workdirStep only creates an empty directory.
	workdirStep = regexp.MustCompile(`^WORKDIR [\w./+@-]+$`)
)

// usesTmp reports whether an image may have files in /tmp. It returns false only if the history has a step for
// every layer, and none of those steps can have written there. A RUN step can write anywhere.
func usesTmp(file *v1.ConfigFile) bool {
	var steps []string
	var dockerfile strings.Builder
	for _, entry := range file.History {
		dockerfile.WriteString(instruction(entry) + "\n")
		if !entry.EmptyLayer {
			steps = append(steps, instruction(entry))
		}
	}
	if len(steps) != len(file.RootFS.DiffIDs) || mentionsTmp.MatchString(file.Config.WorkingDir) {
		return true
	}
	var destinations []string
	for i, step := range steps {
		if mentionsTmp.MatchString(step) {
			return true
		}
		if workdirStep.MatchString(step) || (i == 0 && alpineBase.MatchString(dockerfile.String())) {
			continue
		}
		match := copyStep.FindStringSubmatch(step)
		if match == nil {
			return true
		}
		destination := path.Clean(match[1])
		// An earlier copy may have left a symbolic link on the way to this destination.
		mayFollowLink := slices.ContainsFunc(destinations, func(earlier string) bool {
			_, isBelow := below(destination, earlier)
			return isBelow
		})
		if destination == "/" || mayFollowLink {
			return true
		}
		destinations = append(destinations, destination)
	}
	return false
}

// instruction returns a step as the Dockerfile has it, without the text that builders put around it.
func instruction(entry v1.History) string {
	step := strings.TrimPrefix(entry.CreatedBy, "/bin/sh -c #(nop) ")
	return strings.TrimSpace(strings.TrimSuffix(step, "# buildkit"))
}
