package functions

import (
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// changes implements --changed-since. It returns the changes that choose the root packages, or nil for all of them.
// There is one rule: whatever git cannot show to be the same counts as changed.
func (o *renderOptions) changes(ctx context.Context, env *cli.Env) (*steps.Changes, error) {
	if o.changedSince == "" {
		return nil, nil
	}
	checkout, err := checkoutOf(o.dirs)
	if err != nil {
		return nil, cli.FlagError("changed-since", err)
	}
	changes, err := checkout.changesSince(ctx, o.changedSince)
	if err != nil {
		return nil, cli.FlagError("changed-since", err)
	}
	if o.out.overwrite { // A change to a package's output counts as a change to the package.
		output := resolvedPath(o.out.output)
		if checkout.lacks(output) {
			return nil, nil
		}
		workingDir := cli.RealPath(".")
		for i, file := range changes.Files {
			if isInside(output, file) {
				changes.Files[i] = filepath.Join(workingDir, file[len(output):])
			}
		}
	}
	for _, dir := range changes.FormerPackages() {
		env.Console.Warn(fromWorkingDir(dir) + " has lost its Kptfile, so its files are no longer rendered or checked")
	}

	named, mounted := o.functions.Files()
	flagFiles := slices.DeleteFunc(slices.Concat(named, mounted), isEmpty)
	// A policy behind a link is unknown too, since the link may have led to another.
	isPolicyUnknown := o.policyDir != "" && (checkout.lacks(o.policyDir) || passesLink(o.policyDir))
	if isPolicyUnknown || slices.ContainsFunc(flagFiles, checkout.lacks) {
		return nil, nil
	}
	// Nothing says which files a local command reads, or which packages a mount or a pod template affects.
	if (o.allowExec || len(flagFiles) > 0) && !changes.OnlyInPackages() {
		return nil, nil
	}
	return changes, nil
}

// changesSince returns the files that differ from the merge base of ref and HEAD, and those whose effect may differ:
// files that git does not compare, links that lead out of the checkout, and Kptfiles that name an image by a floating tag.
func (c checkout) changesSince(ctx context.Context, ref string) (*steps.Changes, error) {
	var differing []string
	var tasks errgroup.Group
	tasks.Go(func() (err error) {
		differing, err = c.diff(ctx, ref)
		return err
	})
	files, filesErr := c.files(ctx)
	// Read the Kptfiles side by side, since a repository may have thousands.
	pipelines := new(floatingPipelines)
	for part := range slices.Chunk(files, len(files)/runtime.GOMAXPROCS(0)+1) {
		tasks.Go(func() error {
			for i, file := range part {
				if filepath.Base(file.path) == krm.Kptfile && pipelines.floats(file.path) {
					part[i].isCompared = false
				}
			}
			return nil
		})
	}
	if err := tasks.Wait(); err != nil {
		return nil, err
	}
	changes := &steps.Changes{Files: differing}
	for _, file := range files {
		if !file.isCompared || (file.isLink && c.lacks(file.path)) {
			changes.Files = append(changes.Files, file.path)
		} else if file.isLink {
			changes.Links = append(changes.Links, file.path)
		}
	}
	return changes, filesErr
}

// floatingPipelines caches the answers of floats by a pipeline's text, since many packages share one.
type floatingPipelines struct{ answers sync.Map }

// floats reports whether a Kptfile has a step whose image may have moved. It is true for a pipeline that it cannot read.
func (known *floatingPipelines) floats(kptfile string) bool {
	content, err := cli.ReadSmallFile(kptfile)
	if err != nil {
		return true
	}
	text := string(content)
	text = text[strings.Index(text, "\npipeline:")+1:] // This is the whole text if the key is written in another way.
	if answer, isKnown := known.answers.Load(text); isKnown {
		return answer.(bool)
	}
	var file struct {
		Pipeline struct{ Mutators, Validators []stepImage }
	}
	err = yaml.Unmarshal([]byte(text), &file)
	floats := err != nil || slices.ContainsFunc(slices.Concat(file.Pipeline.Mutators, file.Pipeline.Validators), stepImage.floats)
	known.answers.Store(text, floats)
	return floats
}

// A stepImage has the fields with which a step names its image. Both are empty for a local command.
type stepImage struct{ Image, Tag string }

func (s stepImage) floats() bool {
	ref, err := image.Parse(image.WithPrefix(s.Image, image.DefaultPrefix))
	if err == nil && s.Tag != "" {
		ref, err = ref.WithTag(s.Tag) // This fails for a semver range.
	}
	return s.Image != "" && (err != nil || ref.Floats())
}
