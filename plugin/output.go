package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

const (
	toStdout = "stdout"
	toUnwrap = "unwrap"
)

// outputFlags say where eval and render put what they made.
type outputFlags struct {
	output, resultsDir               string
	diff, exitCode, watch, dropLocal bool
}

func (f *outputFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&f.output, "output", "o", "",
		"Leave the source alone, and write to `WHERE`: stdout (a ResourceList), unwrap (plain YAML) or a new directory")
	flags.BoolVar(&f.dropLocal, "drop-local-config", false,
		"With -o, leave out what is not for a cluster: Kptfiles, kustomizations and local config")
	flags.StringVar(&f.resultsDir, "results-dir", "", "Write the functions' results to `DIR`/results.yaml")
	flags.BoolVar(&f.diff, "diff", false, "Print what would change, and write nothing")
	flags.BoolVar(&f.exitCode, "exit-code", false, "With --diff, exit with 1 if something would change")
	flags.BoolVar(&f.watch, "watch", false, "Print the diff again whenever the package or the script changes")
	// kpt takes this one and no longer heeds it.
	flags.Bool("truncate-output", false, "")
	_ = flags.MarkHidden("truncate-output")
}

// check fails before anything runs if the output could not be written.
func (f *outputFlags) check() error {
	var errs []error
	f.diff = f.diff || f.watch
	if f.diff && f.output != "" {
		errs = append(errs, errors.New("--diff and --watch write nothing, and so rule out -o"))
	}
	if f.exitCode && (!f.diff || f.watch) {
		errs = append(errs, errors.New("--exit-code needs --diff, and rules out --watch"))
	}
	if f.dropLocal && f.output == "" {
		errs = append(errs, errors.New("--drop-local-config needs -o, since nothing is dropped from the source"))
	}
	switch f.output {
	case "", toStdout, toUnwrap:
	case "yaml", "json", "-":
		errs = append(errs,
			fmt.Errorf("-o %s would name a directory; write -o unwrap or -o stdout, or ./%[1]s if you mean it", f.output))
	default:
		errs = append(errs, atomicwrite.CheckNewDir(f.output))
	}
	if f.resultsDir != "" {
		errs = append(errs, flagError("results-dir", os.MkdirAll(f.resultsDir, 0o777)))
	}
	return errors.Join(errs...)
}

// inPlace reports whether the source is to be changed.
func (f *outputFlags) inPlace() bool { return f.output == "" && !f.diff }

// write puts the resources where -o says, or back into their tree, which is nil for stdin.
func (f *outputFlags) write(ctx context.Context, s *session, tree *krm.Tree, resources []*krm.Resource) error {
	if f.output == "" && tree != nil {
		return f.writeBack(ctx, s, tree, resources, true)
	}
	resources = slices.DeleteFunc(slices.Clone(resources), func(r *krm.Resource) bool {
		return r.Ignored || (f.dropLocal && r.IsLocalConfig())
	})
	var text []byte
	var err error
	switch f.output {
	case "", toStdout:
		text, err = krm.Wrap(resources, nil)
	case toUnwrap:
		text, err = krm.Unwrap(resources)
	default:
		return krm.WriteDir(ctx, f.output, resources, tree)
	}
	if err != nil {
		return err
	}
	_, err = s.Out.Write(text)
	return err
}

func (f *outputFlags) writeBack(ctx context.Context, s *session, tree *krm.Tree, resources []*krm.Resource, prune bool) error {
	changes, err := tree.Plan(resources, prune)
	if err != nil {
		return err
	}
	if f.diff {
		return f.printDiff(s, changes)
	}
	return tree.Apply(ctx, changes)
}

// errWouldChange is --exit-code's verdict. The run itself has succeeded.
const errWouldChange = exitStatus(1)

func (f *outputFlags) printDiff(s *session, changes []atomicwrite.Change) error {
	for _, c := range changes {
		oldName, before := diffSide("a/", c.Path, c.Before)
		newName, after := diffSide("b/", c.Path, c.After)
		if _, err := s.Out.Write(diff.Diff(oldName, before, newName, after)); err != nil {
			return err
		}
	}
	if len(changes) == 0 {
		fmt.Fprintln(s.ErrOut, "Nothing would change.")
	} else if f.exitCode {
		return errWouldChange
	}
	return nil
}

// diffSide returns a file's name and text as a diff shows them. Content is nil for a file that is not there.
func diffSide(prefix, path string, content []byte) (string, []byte) {
	if content == nil {
		return "/dev/null", nil
	}
	if text, err := krm.DecodeText(content); err == nil && !utf8.Valid(content) { // UTF-16
		return prefix + path, text
	}
	return prefix + path, content
}

// writeResults returns the run's failure, or its own.
func (f *outputFlags) writeResults(
	ctx context.Context, s *session, reports []pipeline.Report, failure error, lead string,
) error {
	if f.resultsDir == "" {
		return failure
	}
	failed := failure != nil && !errors.Is(failure, errWouldChange)
	name, err := pipeline.WriteResults(ctx, f.resultsDir, reports, failed)
	if err != nil {
		return worst(failure, err)
	}
	fmt.Fprintf(s.ErrOut, "%sFor complete results, see %s\n", lead, name)
	return failure
}

// worst joins two errors so that neither goes unprinted.
func worst(failure, other error) error {
	if other != nil && (errors.Is(failure, pipeline.ErrReported) || errors.Is(failure, errWouldChange)) {
		return other
	}
	return errors.Join(failure, other)
}

func (f *outputFlags) diffStream(s *session, before, after []*krm.Resource) error {
	old, oldErr := krm.Unwrap(before)
	next, err := krm.Unwrap(after)
	if err := errors.Join(oldErr, err); err != nil {
		return err
	}
	if bytes.Equal(old, next) {
		return f.printDiff(s, nil)
	}
	return f.printDiff(s, []atomicwrite.Change{{Path: "stdin", Before: old, After: next}})
}
