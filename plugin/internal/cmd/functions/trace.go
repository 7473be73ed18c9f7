package functions

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/linediff"
)

const (
	// traceIndex lists the checksum and name of each file that a trace wrote, in the format of sha256sum.
	// The next trace deletes only files that match it.
	traceIndex       = ".fnrunner-trace"
	maxTraceFileSize = 1 << 30
)

var unsafeInFileName = regexp.MustCompile(`[^\w.-]+`)

// A traceFlag is --trace. It writes four files for each step into a directory. None has the extension of a resource
// file, so that directory may be inside the package.
type traceFlag struct {
	dir string
	// steps counts the steps that this run has written.
	steps int
}

func (f *traceFlag) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.dir, "trace", "", "Keep each step's input, output, stderr and diff in `DIR`, which only you can read")
}

// validate fails if the directory has other files, or would get some from the command's other outputs.
func (f *traceFlag) validate(outputs ...string) error {
	if f.dir == "" {
		return nil
	}
	for _, output := range outputs {
		if output != "" && isInside(resolvedPath(f.dir), resolvedPath(output)) {
			return fmt.Errorf("--trace needs a directory of its own, and %s would be inside %s", output, f.dir)
		}
	}
	_, err := earlierTrace(f.dir)
	return cli.FlagError("trace", err)
}

// begin creates the directory, or deletes the earlier trace in it, and makes it private.
func (f *traceFlag) begin() error {
	if f.dir == "" {
		return nil
	}
	f.steps = 0
	earlier, err := earlierTrace(f.dir)
	if err != nil {
		return cli.FlagError("trace", err)
	}
	for _, name := range earlier {
		if err := os.Remove(filepath.Join(f.dir, name)); err != nil {
			return cli.FlagError("trace", err)
		}
	}
	return cli.FlagError("trace", errors.Join(os.MkdirAll(f.dir, 0o700), os.Chmod(f.dir, 0o700)))
}

// earlierTrace returns the names of the files in dir, with the index last. It fails unless an earlier trace wrote every
// one of them, and none has changed since.
func earlierTrace(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	index, err := limitio.ReadRegularFile(filepath.Join(dir, traceIndex), maxTraceFileSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	written := map[string]bool{}
	for line := range strings.Lines(string(index)) {
		written[line] = true
	}
	var names []string
	for _, entry := range entries {
		if entry.Name() == traceIndex && entry.Type().IsRegular() {
			continue
		}
		content, err := limitio.ReadRegularFile(filepath.Join(dir, entry.Name()), maxTraceFileSize)
		if err != nil || !entry.Type().IsRegular() || !written[indexLine(entry.Name(), content)] {
			return nil, fmt.Errorf("%s has %q, which is no part of a trace, or was edited since; name a new directory",
				dir, entry.Name())
		}
		names = append(names, entry.Name())
	}
	return append(names, traceIndex), nil
}

func indexLine(name string, content []byte) string {
	return fmt.Sprintf("%x  %s\n", sha256.Sum256(content), name)
}

// keep writes the files of each step that was called, in the order of the reports.
func (f *traceFlag) keep(reports []pipeline.Report) error {
	for i, report := range reports {
		if report.Exchange == nil {
			continue
		}
		f.steps++
		if err := f.writeStep(report); err != nil {
			return cli.FlagError("trace", err)
		}
		reports[i].Exchange = nil // This frees the step's input and output.
	}
	return nil
}

func (f *traceFlag) writeStep(report pipeline.Report) error {
	exchange := report.Exchange
	before, beforeErr := krm.Unwrap(exchange.Before)
	after, afterErr := krm.Unwrap(exchange.After)
	repository, _, _ := image.Split(report.Image)
	label := unsafeInFileName.ReplaceAllString(path.Base(cmp.Or(report.Label, repository, report.Exec)), "-")
	name := fmt.Sprintf("%03d-%.60s", f.steps, label)
	return errors.Join(beforeErr, afterErr,
		f.writeFile(name+".input", exchange.Input),
		f.writeFile(name+".output", exchange.Output),
		f.writeFile(name+".stderr", []byte(report.Stderr)),
		f.writeFile(name+".diff", linediff.Unified("before", before, "after", after)),
	)
}

// writeFile adds a file to the index, and then creates it. It never overwrites a file.
func (f *traceFlag) writeFile(name string, content []byte) error {
	if err := writePrivate(filepath.Join(f.dir, traceIndex), os.O_APPEND, []byte(indexLine(name, content))); err != nil {
		return err
	}
	return writePrivate(filepath.Join(f.dir, name), os.O_EXCL, content)
}

func writePrivate(name string, flag int, content []byte) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|flag, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}
