package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/fnruntime"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

type imagesOptions struct {
	naming podFlags
	copyTo string
	pin    bool

	engine   host.Runtime
	registry *image.Resolver
	rewrites image.Rewrites
	// digests holds what each tag was pinned to, so that all Kptfiles agree.
	digests map[image.Ref]string
}

func newImages(s *session) *cobra.Command {
	o := &imagesOptions{digests: map[image.Ref]string{}}
	cmd := &cobra.Command{
		Use:   "images [DIR...]",
		Short: "List, copy or pin the images that pipelines need",
		Long: `Print the images of the Kptfile pipelines in or below each directory, with no cluster.
Registries are read from this machine, with your Docker credentials.`,
		Example: `  # Copy them for a cluster with no internet, and tell that cluster
  kubectl fnrunner images . --copy-to registry.example/kpt > rules
  kubectl create configmap kpt-function-eval-pod-template -n fnrunner-system --from-file rewrites=rules

  # Write each tag's digest into the Kptfiles
  kubectl fnrunner images . --pin`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				args = []string{"."}
			}
			return o.run(cmd.Context(), s, args)
		},
	}
	cmd.Flags().StringVar(&o.copyTo, "copy-to", "",
		"Copy the images below `REPOSITORY`, with all their platforms, and print the rewrite rules")
	cmd.Flags().BoolVar(&o.pin, "pin", false, "Write each image as tag@digest into the Kptfiles")
	o.naming.addNaming(cmd)
	return cmd
}

func (o *imagesOptions) complete() error {
	registries, registryErr := o.naming.registry.options()
	prefix, prefixErr := o.naming.imagePrefix()
	rewrites, rewritesErr := o.naming.imageRewrites()
	errs := []error{registryErr, prefixErr, rewritesErr, flagError("runtime-image", o.naming.scripts.Check())}
	if _, err := image.ParseRewrite("example.test=" + o.copyTo); o.copyTo != "" && err != nil {
		errs = append(errs, fmt.Errorf("--copy-to: %q must be REGISTRY[/PATH] in lower case, with no scheme or tag", o.copyTo))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	registries.Keychain = authn.DefaultKeychain
	o.registry = image.NewResolver(registries)
	o.rewrites = rewrites
	o.engine = fnruntime.NewHosted(host.Config{Prefix: prefix, Rewrites: rewrites, Registry: o.registry, Scripts: o.naming.scripts})
	return nil
}

func (o *imagesOptions) run(ctx context.Context, s *session, dirs []string) error {
	if err := o.complete(); err != nil {
		return err
	}
	defer o.engine.Close()
	if o.pin {
		if err := o.pinAll(ctx, s, dirs); err != nil {
			return err
		}
	}
	refs, err := o.list(ctx, s, dirs)
	if err != nil {
		return err
	}
	if o.copyTo != "" {
		return o.copyAll(ctx, s, refs)
	}
	for _, ref := range refs {
		fmt.Fprintln(s.Out, ref)
	}
	return nil
}

// eachRoot reads the trees in or below the directories, one at a time.
func (s *session) eachRoot(
	ctx context.Context, dirs []string, toWrite bool, visit func(*krm.Tree, []*pipeline.Step) error,
) error {
	roots, err := findRoots(dirs, true)
	if err != nil {
		return err
	}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: true, ToWrite: toWrite, Warn: func(w string) { s.console.warn(w) }}
	for _, root := range roots {
		tree, err := krm.ReadTree(ctx, root, options)
		if err != nil {
			return err
		}
		steps, err := pipeline.ImageSteps(tree)
		if err != nil {
			return err
		}
		if err := visit(tree, steps); err != nil {
			return err
		}
	}
	return nil
}

func (o *imagesOptions) list(ctx context.Context, s *session, dirs []string) ([]image.Ref, error) {
	refs := map[image.Ref]bool{}
	err := s.eachRoot(ctx, dirs, false, func(_ *krm.Tree, steps []*pipeline.Step) error {
		for _, step := range steps {
			ref, err := o.engine.Image(ctx, host.Name{Image: step.Image, Tag: step.Tag})
			if err != nil {
				return step.InKptfile(err)
			}
			refs[ref] = true
		}
		return nil
	})
	return slices.SortedFunc(maps.Keys(refs), func(a, b image.Ref) int { return strings.Compare(a.String(), b.String()) }), err
}

// copyAll prints the rules only once every image is there.
func (o *imagesOptions) copyAll(ctx context.Context, s *session, refs []image.Ref) error {
	var rules []string
	// A tag sorts before the same tag with a digest. It is copied after it, and so has the last word on the tag.
	for _, ref := range slices.Backward(refs) {
		rule, err := image.RewriteTo(ref, o.copyTo)
		if err != nil {
			return err
		}
		from, fromErr := o.rewrites.Apply(ref)
		to, toErr := image.Rewrites{rule}.Apply(ref)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		fmt.Fprintf(s.ErrOut, "Copying %s to %s\n", from, to)
		if err := o.registry.Copy(ctx, from, to); err != nil {
			return err
		}
		rules = append(rules, rule.String())
	}
	slices.Sort(rules)
	for _, rule := range slices.Compact(rules) {
		fmt.Fprintln(s.Out, rule)
	}
	return nil
}

// pinAll finds every digest before it writes a Kptfile.
func (o *imagesOptions) pinAll(ctx context.Context, s *session, dirs []string) error {
	var writes []atomicwrite.Batch
	err := s.eachRoot(ctx, dirs, true, func(tree *krm.Tree, _ []*pipeline.Step) error {
		resources, err := pipeline.SetImages(tree, func(fn pipeline.Function) (string, error) { return o.pinned(ctx, s, fn) })
		if err != nil {
			return err
		}
		changes, err := tree.Plan(resources, false)
		writes = append(writes, atomicwrite.Batch{Dir: tree.Dir, Changes: changes})
		return err
	})
	if err != nil {
		return err
	}
	if err := atomicwrite.ApplyAll(ctx, writes); err != nil {
		return err
	}
	for _, write := range writes {
		for _, change := range write.Changes {
			fmt.Fprintf(s.ErrOut, "Pinned the images in %s\n", write.Dir.Show(change.Path))
			s.console.notice("Note: kpt and Porch releases from before June 2026 refuse an image with both a tag and a digest.")
		}
	}
	return nil
}

// pinned keeps the repository as it is written, and a digest that is there already.
func (o *imagesOptions) pinned(ctx context.Context, s *session, fn pipeline.Function) (string, error) {
	if script.Is(fn.Image) {
		s.console.warn(fn.Image + " is a script runtime, and is not pinned; give --runtime-image a digest")
		// A runtime that does not exist must fail before any Kptfile is written.
		_, err := o.engine.Image(ctx, host.Name{Image: fn.Image, Tag: fn.Tag})
		return fn.Image, err
	}
	ref, err := o.engine.Image(ctx, host.Name{Image: fn.Image, Tag: fn.Tag})
	if err != nil || ref.Digest() != "" {
		return fn.Image, err
	}
	if o.digests[ref] == "" {
		source, err := o.rewrites.Apply(ref)
		if err != nil {
			return "", err
		}
		if o.digests[ref], err = o.registry.Digest(ctx, source); err != nil {
			return "", err
		}
	}
	repository, _, _ := image.Split(fn.Image)
	return repository + ":" + ref.Tag() + "@" + o.digests[ref], nil
}
