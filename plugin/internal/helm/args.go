// Package helm reads Helm's command lines: which chart they render, and for which cluster.
package helm

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// These are the flags of Helm 3 and 4 that may come with a chart, as NAME or NAME:SHORTHAND.
// A switch takes no value, or only one that follows "=".
var (
	globalSwitches = strings.Fields(`debug help:h kube-insecure-skip-tls-verify`)

	switches = strings.Fields(`atomic cleanup-on-fail create-namespace dependency-update devel disable-openapi-validation
		dry-run enable-dns force force-conflicts force-replace generate-name:g hide-notes hide-secret include-crds
		insecure-skip-tls-verify install:i is-upgrade no-hooks pass-credentials plain-http release-name
		render-subchart-notes replace reset-then-reuse-values reset-values reuse-values rollback-on-failure server-side
		skip-crds skip-schema-validation skip-tests take-ownership validate verify wait wait-for-jobs`)

	valueFlags = strings.Fields(`api-versions:a burst-limit ca-file cert-file color colour content-cache description
		history-max key-file keyring kube-apiserver kube-as-group kube-as-user kube-ca-file kube-context
		kube-tls-server-name kube-token kube-version kubeconfig labels:l name-template namespace:n output:o output-dir
		password post-renderer post-renderer-args qps registry-config repo repository-cache repository-config set
		set-file set-json set-literal set-string show-only:s timeout username values:f version`)
)

// A Command is a command line of Helm's that renders a chart: template, install or upgrade.
type Command struct {
	Verb string
	// Err is set if the rest of the line could not be read for certain.
	Err error

	flags *pflag.FlagSet
}

// Parse returns false for a command line that renders no chart.
func Parse(args []string) (Command, bool) {
	i := verbIndex(args)
	if i < 0 || !slices.Contains([]string{"template", "install", "upgrade"}, args[i]) {
		return Command{}, false
	}
	c := Command{Verb: args[i], flags: newFlagSet(args[i])}
	rest := slices.Concat(args[:i], args[i+1:])
	c.Err = c.checkUnknownFlags(rest)
	if c.Err == nil {
		c.Err = c.flags.Parse(rest)
	}
	if c.Err == nil && (c.flag("help") == "true" || c.flags.NArg() == 0) {
		return Command{}, false
	}
	return c, true
}

// verbIndex finds the verb as cobra does, for which any flag before it but a global switch has a value.
func verbIndex(args []string) int {
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		arg := args[i]
		if arg != "" && !strings.HasPrefix(arg, "-") {
			return i
		}
		isLong := strings.HasPrefix(arg, "--")
		isSwitch := slices.Contains(globalSwitches, strings.TrimPrefix(arg, "--"))
		if (isLong || len(arg) == 2) && !isSwitch && !strings.Contains(arg, "=") {
			i++
		}
	}
	return -1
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
	if verb == "upgrade" { // where this is no switch
		flags.Lookup("server-side").NoOptDefVal = ""
	}
	return flags
}

// checkUnknownFlags fails for a newer Helm's flag, if the next word could be its value or the chart.
func (c Command) checkUnknownFlags(args []string) error {
	for i := 1; i < len(args); i++ {
		name, isLong := strings.CutPrefix(args[i-1], "--")
		isUnknown := isLong && name != "" && !strings.Contains(name, "=") && c.flags.Lookup(name) == nil
		if isUnknown && !strings.HasPrefix(args[i], "-") {
			return fmt.Errorf("fnrunner does not know whether --%s takes a value; write it as --%[1]s=VALUE, or last", name)
		}
	}
	return nil
}

func (c Command) flag(name string) string { return c.flags.Lookup(name).Value.String() }

// chart is the last word that is no flag.
func (c Command) chart() string { return c.flags.Arg(c.flags.NArg() - 1) }

// Escape names what keeps the manifests from going to stdout, or returns "".
func (c Command) Escape() string {
	if c.Verb != "template" {
		return "helm " + c.Verb
	}
	if c.flag("output-dir") != "" {
		return "helm template --output-dir"
	}
	return ""
}
