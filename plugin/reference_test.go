package plugin

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

var update = flag.Bool("update", false, "rewrite the command reference")

func TestReferenceIsCurrent(t *testing.T) {
	const name = "../docs/commands.md"
	want := reference(testRoot(t))
	if *update {
		if err := os.WriteFile(name, []byte(want), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(name)
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("%s is out of date (%v); run `make generate` (-want +got):\n%s", name, err, diff)
	}
}

func reference(root *cobra.Command) string {
	var text strings.Builder
	text.WriteString("<!-- Generated from the commands by `make generate`. -->\n\n# Commands\n\n" +
		"Every command takes kubectl's connection flags, such as `--context` and `-n`, " +
		"[`--keep-connection`](connections.md) and [`-v=N`](troubleshooting.md#logging).\nThose and [the settings](#settings) can also be " +
		"given in [the environment](integrations.md#environment-variables).\n")
	// Settings are listed once, under the commands that take them.
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	takers := map[string][]string{}
	for _, group := range root.Groups() {
		for _, cmd := range root.Commands() {
			if cmd.GroupID != group.ID {
				continue
			}
			fmt.Fprintf(&text, "\n## %s\n\n`%s`\n\n%s.\n", cmd.Name(), cmd.UseLine(), cmd.Short)
			if cmd.Long != "" {
				fmt.Fprintf(&text, "\n%s\n", cmd.Long)
			}
			fmt.Fprintf(&text, "\n```sh\n%s\n```\n", strings.ReplaceAll("\n"+cmd.Example, "\n  ", "\n")[1:])
			own, shared := ownFlags(cmd)
			text.WriteString(flagTable(own, func(*pflag.Flag) bool { return true }))
			shared.VisitAll(func(f *pflag.Flag) { takers[f.Name] = append(takers[f.Name], cmd.Name()) })
			settings.AddFlagSet(shared)
		}
	}
	text.WriteString("\n## Settings\n")
	var lists []string
	for _, commands := range takers {
		lists = append(lists, strings.Join(commands, ", "))
	}
	for _, list := range slices.Compact(slices.Sorted(slices.Values(lists))) {
		fmt.Fprintf(&text, "\nFor %s:\n%s", list,
			flagTable(settings, func(f *pflag.Flag) bool { return strings.Join(takers[f.Name], ", ") == list }))
	}
	return text.String()
}

func flagTable(flags *pflag.FlagSet, wanted func(*pflag.Flag) bool) (table string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || !wanted(f) {
			return
		}
		name, usage := describeFlag(f)
		table += fmt.Sprintf("| `%s` | %s |\n", name, strings.NewReplacer("|", `\|`, "*", `\*`).Replace(usage))
	})
	if table == "" {
		return ""
	}
	return "\n| Flag | Effect |\n|---|---|\n" + table
}

// ownFlags splits a command's flags into those that it alone has, and the settings that commands share.
func ownFlags(cmd *cobra.Command) (own, settings *pflag.FlagSet) {
	own = pflag.NewFlagSet("", pflag.ContinueOnError)
	settings = pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		if !cli.IsSetting(f) {
			own.AddFlag(f)
		} else if cmd.Root().PersistentFlags().Lookup(f.Name) == nil {
			settings.AddFlag(f)
		}
	})
	return own, settings
}

// describeFlag returns how a flag is written, and what it does.
func describeFlag(f *pflag.Flag) (name, usage string) {
	f = cli.ForHelp(f)
	value, usage := pflag.UnquoteUsage(f)
	name = strings.TrimSpace("--" + f.Name + " " + value)
	if f.NoOptDefVal != "" && value != "" {
		name = "--" + f.Name + "[=" + f.NoOptDefVal + "]"
	}
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	if f.DefValue != "" && f.DefValue != "false" {
		usage += " (default " + f.DefValue + ")"
	}
	return name, usage
}

func testRoot(t *testing.T) *cobra.Command {
	env, _ := cli.NewEnv(t.Context(), genericiooptions.NewTestIOStreamsDiscard())
	return newRoot(env)
}
