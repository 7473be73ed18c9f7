package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// These annotations mark a flag as a setting, and a setting's value as a path.
const (
	settingAnnotation = "fnrunner-setting"
	pathAnnotation    = "fnrunner-path"
)

// AddSettings adds flags to a set, and lets each be given in the environment too: --ttl as FNRUNNER_TTL.
// Variables are the only way to configure a shim, which kpt or kustomize starts.
func AddSettings(to, settings *pflag.FlagSet) {
	settings.VisitAll(func(f *pflag.Flag) { _ = settings.SetAnnotation(f.Name, settingAnnotation, []string{}) })
	to.AddFlagSet(settings)
}

// MarkPaths marks settings as paths, which EnvironmentOf makes absolute because a shim may run in another directory.
func MarkPaths(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		_ = flags.SetAnnotation(name, pathAnnotation, []string{})
	}
}

func variable(f *pflag.Flag) string {
	return "FNRUNNER_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
}

// IsSetting reports whether a flag can also be given in the environment.
func IsSetting(f *pflag.Flag) bool {
	_, ok := f.Annotations[settingAnnotation]
	return ok
}

func settingsOf(flags *pflag.FlagSet) (settings []*pflag.Flag) {
	flags.VisitAll(func(f *pflag.Flag) { settings = append(settings, f) })
	return slices.DeleteFunc(settings, func(f *pflag.Flag) bool { return !IsSetting(f) })
}

// ReadEnvironment sets each setting that is not on the command line from its variable, or else from recorded,
// which holds an installed shim's variables. The variable of a repeatable flag has one value on each line.
func ReadEnvironment(flags *pflag.FlagSet, recorded map[string]string) error {
	var errs []error
	for _, f := range settingsOf(flags) {
		text, ok := os.LookupEnv(variable(f))
		if !ok {
			text = recorded[variable(f)]
		}
		if f.Changed || text == "" {
			continue
		}
		values := []string{text}
		if _, list := f.Value.(pflag.SliceValue); list {
			values = strings.Split(strings.TrimSpace(text), "\n")
		}
		for _, value := range values {
			if err := flags.Set(f.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", variable(f), err))
			}
		}
	}
	return errors.Join(errs...)
}

// EnvironmentOf returns the settings that were given, as the variables that ReadEnvironment reads.
func EnvironmentOf(flags *pflag.FlagSet) (map[string]string, error) {
	variables := map[string]string{}
	var errs []error
	for _, f := range settingsOf(flags) {
		if !f.Changed {
			continue
		}
		values := ValuesOf(f)
		for i, value := range values {
			var err error
			if strings.Contains(value, "\n") {
				err = fmt.Errorf("--%s: a value with a line break cannot be passed on; put it in a --pod-spec file", f.Name)
			} else if _, isPath := f.Annotations[pathAnnotation]; isPath && value != "" {
				values[i], err = filepath.Abs(value)
			}
			errs = append(errs, err)
		}
		variables[variable(f)] = strings.Join(values, "\n")
	}
	return variables, errors.Join(errs...)
}

// ValuesOf returns the values of a repeatable flag, or the one value of any other.
func ValuesOf(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}
