package cli

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// maxSmallFile is well above what a cluster would store as a template.
const maxSmallFile = 16 << 20

// ReadSmallFile reads a file that a flag names.
func ReadSmallFile(name string) ([]byte, error) { return limitio.ReadFile(name, maxSmallFile) }

// FlagError puts a flag's name in front of an error. It returns nil for nil.
func FlagError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("--%s: %w", name, err)
}

// Refusals collects the errors in a command's flags, so that they are reported together.
type Refusals []error

// If adds an error if isWrong is true.
func (r *Refusals) If(isWrong bool, format string, args ...any) {
	if isWrong {
		*r = append(*r, fmt.Errorf(format, args...))
	}
}

// Err joins the collected errors and the given ones. It returns nil if there are none.
func (r Refusals) Err(others ...error) error { return errors.Join(append(r, others...)...) }

// ParsePairs reads KEY=VALUE from each text.
func ParsePairs(texts []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, text := range texts {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("%q must be KEY=VALUE", text)
		}
		pairs[key] = value
	}
	return pairs, nil
}

// RealPath returns a file's absolute path with all links resolved, or "" if the file does not exist.
func RealPath(path string) string {
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	return path
}

// A DryRunMode is the value of --dry-run, which every command spells as kubectl does.
type DryRunMode string

// These are the values of --dry-run.
const (
	noDryRun DryRunMode = "none"
	OnClient DryRunMode = "client"
	OnServer DryRunMode = "server"
)

// A DryRunFlag is --dry-run. Given without a value, it means client.
type DryRunFlag struct {
	Mode    DryRunMode
	choices []string
}

// Add declares the flag. It accepts none, client, and the modes in more.
func (f *DryRunFlag) Add(cmd *cobra.Command, usage string, more ...DryRunMode) {
	f.Mode = noDryRun
	for _, mode := range append([]DryRunMode{noDryRun, OnClient}, more...) {
		f.choices = append(f.choices, string(mode))
	}
	cmd.Flags().VarPF(f, "dry-run", "", usage).NoOptDefVal = string(OnClient)
	CompleteWords(cmd, "dry-run", f.choices...)
}

// IsOn reports whether the command must change nothing.
func (f *DryRunFlag) IsOn() bool { return f.Mode != noDryRun }

func (f *DryRunFlag) String() string { return string(f.Mode) }

func (*DryRunFlag) Type() string { return "MODE" }

func (f *DryRunFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return fmt.Errorf("it must be %s", strings.Join(f.choices, " or "))
	}
	f.Mode = DryRunMode(text)
	return nil
}
