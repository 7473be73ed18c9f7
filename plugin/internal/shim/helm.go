package shim

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	// Helm is the name of the helm shim.
	Helm = "helm"
	// helmMarker is a file that marks the helm in its directory as a shim, so that NextHelm skips it.
	helmMarker = "helm.fnrunner"

	// A shim passes these variables to the programs below it.
	startedVariable   = "FNRUNNER_SHIM_STARTED"
	filteringVariable = "FNRUNNER_SHIM_FILTERING"
	savedPrefix       = "FNRUNNER_SHIM_"
	maxNestedHelms    = 16

	blockMessage = "this Helm would skip the pipelines of fnrunner's shim; call it as helm, and put its directory on PATH"
)

// blockingVariables each make Helm fail before any command, and print their value, if that is a path below a file.
// There are two, because a script may have a reason to set one of them.
var blockingVariables = []string{"HELM_DRIVER", "HELM_REGISTRY_CONFIG"}

func shimNames(withHelm bool) []string {
	if withHelm {
		return slices.Concat(runtimes, []string{Helm})
	}
	return runtimes
}

func markHelm(dir string) error {
	return os.WriteFile(filepath.Join(dir, helmMarker), []byte("The helm in this directory is fnrunner's shim.\n"), 0o644)
}

func isMarked(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, helmMarker))
	return err == nil
}

// prepareHelm marks the directory for a helm shim. Without withHelm, it removes the helm shim of an earlier Install.
func prepareHelm(dir string, withHelm bool) error {
	program := filepath.Join(dir, programName(Helm))
	switch {
	case withHelm && isForeign(program):
		return fmt.Errorf("%s has the real helm; choose a directory that comes before it on PATH", dir)
	case withHelm:
		return markHelm(dir)
	case !isMarked(dir):
		return nil
	case !isForeign(program):
		if err := os.RemoveAll(program); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(dir, helmMarker))
}

// NextHelm returns the first helm on PATH that is neither a shim nor a link to one. It also prepares this process's
// environment for that program, which will get these arguments.
//
// The next helm may be a wrapper that calls helm again, and so starts another shim. NextHelm records its choice in the
// environment, so that the other shim skips that wrapper.
func NextHelm(args []string) (string, error) {
	call := fmt.Sprintf("%.8x ", sha256.Sum256(fmt.Appendf(nil, "%q", args)))
	started := os.Getenv(startedVariable)
	if strings.Count(started, "\n") >= maxNestedHelms {
		return "", errors.New("the next helm on PATH keeps calling fnrunner's shim; put the real Helm before it")
	}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// Skip relative directories, where a chart could supply its own helm.
		if !filepath.IsAbs(dir) || isMarked(dir) {
			continue
		}
		program, err := exec.LookPath(filepath.Join(dir, Helm))
		record := call + program + "\n"
		if err != nil || strings.Contains(started, record) {
			continue
		}
		if target, err := filepath.EvalSymlinks(program); err == nil && !isMarked(filepath.Dir(target)) && !isSelf(target) {
			return program, errors.Join(os.Setenv(startedVariable, started+record), unblockHelm())
		}
	}
	return "", errors.New("this helm is fnrunner's shim, and there is no other on PATH; install Helm")
}

// blockHelm adds the variables that make every Helm fail which a shim has not started, such as one that a script names
// by its path. The file may be any that exists.
func blockHelm(settings map[string]string, file string) {
	for _, variable := range blockingVariables {
		if value := os.Getenv(variable); !strings.HasSuffix(value, blockMessage) {
			settings[savedPrefix+variable] = value
		}
		settings[variable] = filepath.Join(file, blockMessage)
	}
}

// unblockHelm gives back their values to the variables that blockHelm has set, unless a script has set them since.
func unblockHelm() error {
	var errs []error
	for _, variable := range blockingVariables {
		switch saved := os.Getenv(savedPrefix + variable); {
		case !strings.HasSuffix(os.Getenv(variable), blockMessage):
		case saved == "": // Helm would take an empty value for a path.
			errs = append(errs, os.Unsetenv(variable))
		default:
			errs = append(errs, os.Setenv(variable, saved))
		}
	}
	return errors.Join(errs...)
}

// Filtering returns the variable that tells any shim below this one that the chart's pipelines will be run here.
func Filtering(chart string) map[string]string { return map[string]string{filteringVariable: chart} }

// IsFiltered reports whether a shim above this one will run the chart's pipelines over this process's output.
func IsFiltered(chart string) bool { return chart != "" && os.Getenv(filteringVariable) == chart }

func isSelf(program string) bool {
	self, err := os.Executable()
	if err != nil {
		return false
	}
	own, ownErr := os.Stat(self)
	other, otherErr := os.Stat(program)
	return ownErr == nil && otherErr == nil && os.SameFile(own, other)
}

// BecomeHelm replaces this process with the command. Where exec is not available, it runs the command and waits.
func (c Command) BecomeHelm(ctx context.Context) error {
	// Helm passes its argv[0] to its plugins. With the bare name, their calls go through PATH, and so through the shim.
	_ = syscall.Exec(c.Argv[0], append([]string{Helm}, c.Argv[1:]...), os.Environ())
	return c.Wait(ctx)
}
