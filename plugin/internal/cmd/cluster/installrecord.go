package cluster

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/install"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// unrecordedFlags affect only one run of install, so the next run does not reuse them.
var unrecordedFlags = []string{"images", "push-only", "dry-run", "output", "timeout", "reuse-flags"}

// reuse gives each flag that was left out the value that it had at the last install.
func (o *installOptions) reuse(ctx context.Context, env *cli.Env, flags *pflag.FlagSet) error {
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
			o.reusedPatches = append(o.reusedPatches, flag.Content)
		case "registry-ca-file":
			o.registry.CA = []byte(flag.Content)
		}
	}
	return nil
}

// checkNothingDropped fails if the last install had a flag that this one neither repeats nor clears.
func (o *installOptions) checkNothingDropped(ctx context.Context, flags *pflag.FlagSet) error {
	record, err := o.target.ReadRecord(ctx)
	if errors.Is(err, install.ErrNotInstalled) || errors.Is(err, install.ErrNoRecord) {
		return nil
	}
	if err != nil {
		return err
	}
	var dropped, clearing install.Record
	for _, last := range record {
		flag := flags.Lookup(last.Name)
		// --with-runner need not be repeated, since an upgrade keeps the runner.
		if flag == nil || flag.Changed || last.Value == flag.DefValue || last.Name == "with-runner" {
			continue
		}
		dropped = append(dropped, last)
		clearing = append(clearing, install.Flag{Name: last.Name, Value: strings.Trim(flag.DefValue, "[]")})
	}
	if len(dropped) == 0 {
		return nil
	}
	return fmt.Errorf("the last install had %s, which this one would drop; keep that with --reuse-flags, or clear it with %s",
		dropped, slices.Compact(clearing))
}

// dropEmptyValues removes empty values from repeatable flags, so that --flag= clears the list.
func dropEmptyValues(flags *pflag.FlagSet) {
	flags.VisitAll(func(f *pflag.Flag) {
		if list, ok := f.Value.(pflag.SliceValue); ok && f.Changed {
			_ = list.Replace(slices.DeleteFunc(list.GetSlice(), func(value string) bool { return value == "" }))
		}
	})
}

// record returns the flags to store in the cluster. Call it once the config is complete.
// It keeps only the base names of files, so that the manifests are the same on every machine.
func (o *installOptions) record(flags *pflag.FlagSet) install.Record {
	var record install.Record
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Changed || slices.Contains(unrecordedFlags, f.Name) {
			return
		}
		for i, value := range cli.ValuesOf(f) {
			if value == "" {
				continue
			}
			flag := install.Flag{Name: f.Name, Value: value}
			if f.Name == "patch" {
				flag.Content = o.config.Patches[i]
			}
			if f.Name == "patch" || f.Name == "registry-ca-file" {
				flag.Value = filepath.Base(value)
			}
			record = append(record, flag)
		}
	})
	return record
}
