// Package helm interprets Helm's command lines and charts, for the helm shim and the post-renderer.
//
// Parse says whether a command line renders a chart. A Loader then finds the pipelines of that chart and of its
// dependencies, for which it may pull and unpack them. Command.Cluster says which cluster Helm was told to use, so that
// the functions can run there. A chart is somebody else's input, so CheckPod keeps credentials from its functions.
//
// A misread command line could hide a chart from its pipeline, so the package knows which of Helm's flags take a value,
// and refuses a line that an unknown flag makes ambiguous.
package helm

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// These are the flags of Helm 3 and 4 that may come with a chart, as NAME or NAME:SHORTHAND.
// They include klog's, which Helm's help hides. A switch takes no value, or only one that follows "=".
var (
	globalSwitches = strings.Fields(`debug help:h kube-insecure-skip-tls-verify
		add-dir-header alsologtostderr logtostderr one-output skip-headers skip-log-headers`)

	switches = strings.Fields(`atomic cleanup-on-fail create-namespace dependency-update devel disable-openapi-validation
		dry-run enable-dns force force-conflicts force-replace generate-name:g hide-notes hide-secret include-crds
		insecure-skip-tls-verify install:i is-upgrade no-hooks pass-credentials plain-http release-name
		render-subchart-notes replace reset-then-reuse-values reset-values reuse-values rollback-on-failure server-side
		skip-crds skip-schema-validation skip-tests take-ownership validate verify wait wait-for-jobs`)

	valueFlags = strings.Fields(`api-versions:a burst-limit ca-file cert-file color colour content-cache description
		history-max key-file keyring kube-apiserver kube-as-group kube-as-user kube-ca-file kube-context
		kube-tls-server-name kube-token kube-version kubeconfig labels:l name-template namespace:n output:o output-dir
		password post-renderer post-renderer-args qps registry-config repo repository-cache repository-config set
		set-file set-json set-literal set-string show-only:s timeout username values:f version
		log-backtrace-at log-dir log-file log-file-max-size stderrthreshold v:v vmodule`)

	renderingVerbs = []string{"template", "install", "upgrade"}
)

// A Command is a Helm command line that renders a chart: template, install or upgrade.
type Command struct {
	Verb string
	// Err is set if the arguments other than the verb are invalid or ambiguous.
	Err error

	flags *pflag.FlagSet
}

// Parse parses Helm's arguments. It returns false if they render no chart.
func Parse(args []string) (Command, bool) {
	isRendering := func(arg string) bool { return slices.Contains(renderingVerbs, arg) }
	i, unknownFlag := verbIndex(args)
	if unknownFlag != "" { // Any later word could be the verb.
		i = slices.IndexFunc(args, isRendering)
	}
	if i < 0 || !isRendering(args[i]) {
		return Command{}, false
	}
	c := Command{Verb: args[i], flags: newFlagSet(args[i])}
	rest := slices.Concat(args[:i], args[i+1:])
	c.Err = c.checkUnknownFlags(rest)
	if unknownFlag != "" {
		c.Err = ambiguousFlagError(unknownFlag)
	}
	if c.Err == nil {
		c.Err = c.flags.Parse(rest)
	}
	if c.Err == nil && (c.flag("help") == "true" || c.flags.NArg() == 0) {
		return Command{}, false
	}
	return c, true
}

// verbIndex returns the index of the subcommand, or -1. Like cobra, it assumes that every flag before the subcommand
// takes a value, except for the global switches. It stops at an unknown flag, which could be a newer global switch.
func verbIndex(args []string) (index int, unknownFlag string) {
	flags := newFlagSet("")
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		arg := args[i]
		if arg != "" && !strings.HasPrefix(arg, "-") {
			return i, ""
		}
		if isUnknownFlag(flags, arg) {
			return -1, arg
		}
		isLong := strings.HasPrefix(arg, "--")
		isSwitch := slices.Contains(globalSwitches, strings.TrimPrefix(arg, "--"))
		if (isLong || len(arg) == 2) && !isSwitch && !strings.Contains(arg, "=") {
			i++
		}
	}
	return -1, ""
}

// isUnknownFlag reports whether an argument is a flag with no "=" that the set lacks.
func isUnknownFlag(flags *pflag.FlagSet, arg string) bool {
	if strings.Contains(arg, "=") || arg == "--" {
		return false
	}
	if name, isLong := strings.CutPrefix(arg, "--"); isLong {
		return flags.Lookup(name) == nil
	}
	return len(arg) == 2 && arg[0] == '-' && flags.ShorthandLookup(arg[1:]) == nil
}

func newFlagSet(verb string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	for _, names := range slices.Concat(globalSwitches, switches) {
		name, shorthand, _ := strings.Cut(names, ":")
		flags.StringP(name, shorthand, "", "")
		flags.Lookup(name).NoOptDefVal = "true"
	}
	for _, names := range valueFlags {
		name, shorthand, _ := strings.Cut(names, ":")
		flags.StringP(name, shorthand, "", "")
	}
	if verb == "upgrade" { // For upgrade, --server-side takes a value.
		flags.Lookup("server-side").NoOptDefVal = ""
	}
	return flags
}

// checkUnknownFlags fails if an unknown flag is followed by a word that could be either its value or the chart.
func (c Command) checkUnknownFlags(args []string) error {
	for i := 1; i < len(args); i++ {
		if isUnknownFlag(c.flags, args[i-1]) && !strings.HasPrefix(args[i], "-") {
			return ambiguousFlagError(args[i-1])
		}
	}
	return nil
}

func ambiguousFlagError(flag string) error {
	return fmt.Errorf("fnrunner does not know whether %s takes a value; write it as %[1]s=VALUE, or last", flag)
}

func (c Command) flag(name string) string { return c.flags.Lookup(name).Value.String() }

// Chart returns the last positional argument, which names the chart.
func (c Command) Chart() string { return c.flags.Arg(c.flags.NArg() - 1) }

// Bypass returns the part of the command that sends the manifests somewhere other than stdout, where no pipeline can
// see them. It returns "" if they go to stdout.
func (c Command) Bypass() string {
	if c.Verb != "template" {
		return "helm " + c.Verb
	}
	if c.flag("output-dir") != "" {
		return "helm template --output-dir"
	}
	return ""
}

// UpdatesDependencies reports whether Helm may download the chart's dependencies before it renders.
func (c Command) UpdatesDependencies() bool {
	updates, _ := strconv.ParseBool(c.flag("dependency-update"))
	return updates
}
