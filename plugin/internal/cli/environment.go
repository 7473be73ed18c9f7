package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
)

// A setting is a flag that can also be given in the environment, which is the
// only way to reach a process that kpt or kustomize starts.
const (
	settingAnnotation = "fnrunner-setting"
	pathAnnotation    = "fnrunner-path"
)

// AddSettings adds flags as settings.
func AddSettings(to, settings *pflag.FlagSet) {
	settings.VisitAll(func(f *pflag.Flag) { _ = settings.SetAnnotation(f.Name, settingAnnotation, []string{}) })
	to.AddFlagSet(settings)
}

// MarkPaths names the settings that must be made absolute when they are passed on.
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

func visitSettings(flags *pflag.FlagSet, visit func(*pflag.Flag)) {
	flags.VisitAll(func(f *pflag.Flag) {
		if IsSetting(f) {
			visit(f)
		}
	})
}

// ReadEnvironment fills the settings that the command line left alone, from
// the environment or else from recorded. A list has a value on each line.
func ReadEnvironment(flags *pflag.FlagSet, recorded map[string]string) error {
	var errs []error
	visitSettings(flags, func(f *pflag.Flag) {
		text, ok := os.LookupEnv(variable(f))
		if !ok {
			text = recorded[variable(f)]
		}
		if f.Changed || text == "" {
			return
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
	})
	return errors.Join(errs...)
}

// EnvironmentOf returns the variables that stand for the settings that were given.
func EnvironmentOf(flags *pflag.FlagSet) (map[string]string, error) {
	variables := map[string]string{}
	var errs []error
	visitSettings(flags, func(f *pflag.Flag) {
		if !f.Changed {
			return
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
	})
	return variables, errors.Join(errs...)
}

// ValuesOf returns a flag's values: one, unless it is a list.
func ValuesOf(f *pflag.Flag) []string {
	if list, ok := f.Value.(pflag.SliceValue); ok {
		return list.GetSlice()
	}
	return []string{f.Value.String()}
}
