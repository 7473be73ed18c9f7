package functions

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// configFlags are the two ways to give a function its config.
type configFlags struct {
	file string
	// kind and data come from the arguments after "--".
	kind string
	data map[string]string
}

func (f *configFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.file, "fn-config", "", "A `FILE` with the function's config")
}

// parseArgs parses the function's arguments after "--", and returns the directory argument before it.
func (f *configFlags) parseArgs(cmd *cobra.Command, args []string) (source string, err error) {
	var words []string
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		words = args[dash:]
		args = args[:dash]
	}
	switch {
	case len(args) > 1:
		return "", fmt.Errorf("only one directory can be given, not %q; a function's arguments go after --", args)
	case len(words) > 0 && f.file != "":
		return "", errors.New("--fn-config and arguments after -- both give the function's config; use one")
	}
	return directoryIn(args), f.parseData(words)
}

// parseData parses arguments of the form [KIND] KEY=VALUE...
func (f *configFlags) parseData(args []string) error {
	f.kind = "ConfigMap"
	f.data = map[string]string{}
	for i, arg := range args {
		key, value, isPair := strings.Cut(arg, "=")
		switch {
		case isPair && key != "":
			f.data[key] = value
		case !isPair && i == 0 && arg != "" && !strings.HasPrefix(arg, "-"):
			f.kind = arg
		default:
			return fmt.Errorf("the argument %q after -- must be KEY=VALUE; flags go before the --", arg)
		}
	}
	return nil
}

// directoryIn returns the first argument, or the current directory if there is none.
func directoryIn(args []string) string {
	if len(args) == 0 {
		return "."
	}
	return cmp.Or(args[0], ".")
}

func (f *configFlags) load() (*yaml.Node, error) {
	if f.file == "" {
		return pipeline.ConfigMap(f.kind, f.data), nil
	}
	config, err := krm.ReadConfig(f.file)
	if err != nil {
		return nil, err
	}
	return config.Node, nil
}

// selectorFlags are --match-* or --exclude-*.
type selectorFlags struct {
	prefix              string
	selector            pipeline.Selector
	labels, annotations []string
}

func (f *selectorFlags) add(flags *pflag.FlagSet, prefix, verb string) {
	f.prefix = prefix
	flags.StringVar(&f.selector.APIVersion, prefix+"-api-version", "", verb+" resources with this apiVersion")
	flags.StringVar(&f.selector.Kind, prefix+"-kind", "", verb+" resources of this kind")
	flags.StringVar(&f.selector.Name, prefix+"-name", "", verb+" resources with this name")
	flags.StringVar(&f.selector.Namespace, prefix+"-namespace", "", verb+" resources in this namespace")
	flags.StringArrayVar(&f.labels, prefix+"-labels", nil, verb+" resources with this label (`KEY=VALUE`)")
	flags.StringArrayVar(&f.annotations, prefix+"-annotations", nil, verb+" resources with this annotation (`KEY=VALUE`)")
}

func (f *selectorFlags) selectors() ([]pipeline.Selector, error) {
	var labelsErr, annotationsErr error
	f.selector.Labels, labelsErr = cli.ParsePairs(f.labels)
	f.selector.Annotations, annotationsErr = cli.ParsePairs(f.annotations)
	err := errors.Join(cli.FlagError(f.prefix+"-labels", labelsErr), cli.FlagError(f.prefix+"-annotations", annotationsErr))
	if f.selector.IsEmpty() {
		return nil, err
	}
	return []pipeline.Selector{f.selector}, err
}
