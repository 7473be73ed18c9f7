package engine

import (
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Name is a function's image as the user wrote it.
type Name struct {
	Image string
	// Tag replaces the image's own tag, and may be a semver range.
	Tag string
	// Files are mounted for this function only.
	Files Files
}

// Files are the uploads and Secrets that are mounted into a function's container. They are part of its pods' spec.
type Files struct {
	Mounts  []podspec.Mount
	Secrets []podspec.SecretMount
}

// A Target is a resolved Name: an image with its registry and tag, before any rewrite rule is applied.
type Target struct {
	Image image.Ref
	Files Files
	// Script is the environment in which a script runs. It is the zero value for a function that has its own image.
	Script script.Environment
	// isStockRuntime is set if Image is fnrunner's default image for the script's language.
	isStockRuntime bool
}

// Naming holds the rules that complete a function's name. Its methods make no request.
type Naming struct {
	// Prefix is put before an image name that has no slash.
	Prefix string
	// SpellLatest shows a missing tag as "latest", as `kpt fn render` does.
	SpellLatest bool
	Scripts     script.Policy
}

// Parse adds the Prefix to an image name if it needs one, and parses it.
func (n Naming) Parse(written string) (image.Ref, error) {
	if written == "" {
		return image.Parse(written)
	}
	return image.Parse(image.WithPrefix(written, n.Prefix))
}

// Describe returns a function's name for messages, as far as it is known without a registry lookup.
func (n Naming) Describe(name Name) string {
	ref, err := n.Parse(name.Image)
	if err != nil {
		return name.Image
	}
	if name.Tag != "" {
		return ref.Repository() + ":" + name.Tag
	}
	return n.spelled(ref).String()
}

func (n Naming) spelled(ref image.Ref) image.Ref {
	if n.SpellLatest && !script.Is(ref.String()) {
		return ref.WithLatest()
	}
	return ref
}

// Runtime returns the Target of a name that stands for a script runtime, for a script with no dependencies.
func (n Naming) Runtime(name Name) (Target, error) {
	runtime, err := script.ParseImage(name.Image, name.Tag)
	if err != nil {
		return Target{}, &problem.Error{Reason: problem.InvalidImage, Err: err}
	}
	runtimeImage, isStock := n.Scripts.Image(runtime)
	ref, err := image.Parse(runtimeImage)
	if err != nil {
		return Target{}, err
	}
	env := script.Environment{Runtime: runtime}
	return Target{Image: ref.WithLatest(), Files: name.Files, Script: env, isStockRuntime: isStock}, nil
}

// IsScript reports whether the Target runs scripts.
func (t Target) IsScript() bool { return t.Script.Name != "" }

// Key returns a string that is equal for equal Targets.
func (t Target) Key() string { return fmt.Sprintln(t.Image, t.Script.ID(), t.Files) }

// In returns a script runtime's Target with another environment.
func (t Target) In(env script.Environment) Target {
	t.Script = env
	return t
}
