package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// unrecordedFlags affect only one run of install, so the next run does not reuse them.
var unrecordedFlags = []string{"images", "push-only", "dry-run", "output", "timeout", "reuse-flags"}

// reuse gives each flag that was left out the value that it had at the last install.
func (o *installOptions) reuse(ctx context.Context, env *cli.Env) error {
	flags := o.flags
	_, target, err := connectInstaller(env)
	if err != nil {
		return err
	}
	record, err := target.ReadRecord(ctx)
	if errors.Is(err, install.ErrNotInstalled) {
		return fmt.Errorf("%w; install it with --registry", err)
	}
	if err != nil {
		return err
	}
	record = slices.DeleteFunc(record, func(flag install.Flag) bool { return flags.Changed(flag.Name) })
	for _, flag := range record {
		if err := flags.Set(flag.Name, flag.Value); err != nil {
			return fmt.Errorf("the last install had --%s, which this release cannot take: %w; pass all flags again", flag.Name, err)
		}
		switch flag.Name {
		case "patch":
			o.patchTexts = append(o.patchTexts, flag.Content)
		case "registry-ca-file":
			o.registry.CA = []byte(flag.Content)
		}
	}
	return nil
}

// checkNothingDropped fails if the installation has a setting that this install neither repeats nor clears.
func (o *installOptions) checkNothingDropped(ctx context.Context, objects []*unstructured.Unstructured) error {
	record, err := o.target.ReadRecord(ctx)
	if err != nil && !errors.Is(err, install.ErrNotInstalled) && !errors.Is(err, install.ErrNoRecord) {
		return err
	}
	var dropped, clearing install.Record
	for _, last := range record {
		flag := o.flags.Lookup(last.Name)
		// --with-runner need not be repeated, since an upgrade keeps the runner.
		if flag == nil || flag.Changed || last.Value == flag.DefValue || last.Name == "with-runner" {
			continue
		}
		dropped = append(dropped, last)
		clearing = append(clearing, install.Flag{Name: last.Name, Value: clearingValue(flag)})
	}
	if len(dropped) > 0 {
		return fmt.Errorf("the last install had %s, which this one would drop; keep that with --reuse-flags, or clear it with %s",
			dropped, slices.Compact(clearing))
	}
	for _, object := range objects {
		if object.GetKind() != "Deployment" {
			continue
		}
		if err := o.checkHandEdits(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// clearingValue returns the value that gives a flag its default.
func clearingValue(flag *pflag.Flag) string { return strings.Trim(flag.DefValue, "[]") }

// dropEmptyValues removes empty values from repeatable flags, so that --flag= clears the list.
func dropEmptyValues(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok && f.Changed {
			_ = list.Replace(slices.DeleteFunc(list.GetSlice(), func(value string) bool { return value == "" }))
		}
	})
}

// record returns the flags to store in the cluster. Call it once the flags are complete.
// It keeps only the base names of files, so that the manifests are the same on every machine.
func (o *installOptions) record() install.Record {
	var record install.Record
	o.flags.VisitAll(func(f *pflag.Flag) {
		if !f.Changed || slices.Contains(unrecordedFlags, f.Name) {
			return
		}
		for i, value := range cli.ValuesOf(f) {
			if value == "" {
				continue
			}
			flag := install.Flag{Name: f.Name, Value: value}
			if f.Name == "patch" {
				flag.Content = o.patchTexts[i]
			}
			if f.Name == "patch" || f.Name == "registry-ca-file" {
				flag.Value = filepath.Base(value)
			}
			record = append(record, flag)
		}
	})
	return record
}
