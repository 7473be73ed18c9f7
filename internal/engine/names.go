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
	// Files are given to this function and to no other.
	Files Files
}

// Files are what a function finds beside its image's files. They shape its pods.
type Files struct {
	Mounts  []podspec.Mount
	Secrets []podspec.SecretMount
}

// A Target is what a Name stands for: a real image with its tag, before any rewrite rule.
type Target struct {
	Image image.Ref
	Files Files
	// Script is the zero value for a function that has an image of its own.
	Script script.Environment
	// isStockRuntime is set if the image is our own choice for a script.
	isStockRuntime bool
}

// Naming says how names are completed. It needs neither a cluster nor a registry.
type Naming struct {
	// Prefix completes an image name that has no slash.
	Prefix string
	// SpellLatest has a missing tag shown as "latest", as kpt's render does.
	SpellLatest bool
	Scripts     script.Policy
}

// Parse returns the image that was written, with its prefix.
func (n Naming) Parse(written string) (image.Ref, error) {
	if written == "" {
		return image.Parse(written)
	}
	return image.Parse(image.WithPrefix(written, n.Prefix))
}

// Describe returns as much of a function's full name as is known without a registry.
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

// Runtime returns the runtime of a name that stands for one, and its Target for a script with no dependencies.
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

// IsScript reports whether the image is a script's runtime.
func (t Target) IsScript() bool { return t.Script.Name != "" }

// Key is the same for equal Targets.
func (t Target) Key() string { return fmt.Sprintln(t.Image, t.Script.ID(), t.Files) }

// In returns a runtime's Target for one of its environments.
func (t Target) In(env script.Environment) Target {
	t.Script = env
	return t
}
