package functions

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"

	"github.com/rogpeppe/go-internal/diff"
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// A traceFlag is --trace, and the directory that it names.
type traceFlag struct {
	dir string
	// steps counts those that this run has kept.
	steps int
}

func (f *traceFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.dir, "trace", "", "Keep each step's input, output, stderr and diff in `DIR`, which only you can read")
}

// No name ends as a resource's does, so a trace inside a package is no part of it.
var (
	traceFile      = regexp.MustCompile(`^\d{3,}-.*\.(input|output|stderr|diff)$`)
	notInTraceFile = regexp.MustCompile(`[^\w.-]+`)
)

// earlierFiles refuses a directory that has anything but an earlier trace, since it is emptied and made private.
func (f *traceFlag) earlierFiles() ([]fs.DirEntry, error) {
	if f.dir == "" {
		return nil, nil
	}
	entries, err := os.ReadDir(f.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if entry.IsDir() || !traceFile.MatchString(entry.Name()) {
			return nil, fmt.Errorf("--trace: %s has %s, which is no part of a trace; name a new directory", f.dir, entry.Name())
		}
	}
	return entries, cli.FlagError("trace", err)
}

func (f *traceFlag) validate() error {
	_, err := f.earlierFiles()
	return err
}

// begin readies the directory for one run.
func (f *traceFlag) begin() error {
	earlier, err := f.earlierFiles()
	if f.dir == "" || err != nil {
		return err
	}
	f.steps = 0
	errs := []error{os.MkdirAll(f.dir, 0o700), os.Chmod(f.dir, 0o700)}
	for _, entry := range earlier {
		errs = append(errs, os.Remove(filepath.Join(f.dir, entry.Name())))
	}
	return cli.FlagError("trace", errors.Join(errs...))
}

// keep writes the steps that were called, in the order of their reports.
func (f *traceFlag) keep(reports []pipeline.Report) error {
	for i, report := range reports {
		if report.Exchange == nil {
			continue
		}
		f.steps++
		if err := f.write(report); err != nil {
			return cli.FlagError("trace", err)
		}
		reports[i].Exchange = nil // it is large
	}
	return nil
}

func (f *traceFlag) write(report pipeline.Report) error {
	exchange := report.Exchange
	before, beforeErr := krm.Unwrap(exchange.Before)
	after, afterErr := krm.Unwrap(exchange.After)
	repository, _, _ := image.Split(report.Image)
	label := notInTraceFile.ReplaceAllString(path.Base(cmp.Or(report.Label, repository, report.Exec)), "-")
	name := filepath.Join(f.dir, fmt.Sprintf("%03d-%.60s", f.steps, label))
	return errors.Join(beforeErr, afterErr,
		os.WriteFile(name+".input", exchange.Input, 0o600),
		os.WriteFile(name+".output", exchange.Output, 0o600),
		os.WriteFile(name+".stderr", []byte(report.Stderr), 0o600),
		os.WriteFile(name+".diff", diff.Diff("before", before, "after", after), 0o600),
	)
}
