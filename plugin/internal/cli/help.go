package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// OwnFlags splits a command's flags into those that it alone has, and the settings that commands share.
func OwnFlags(cmd *cobra.Command) (own, settings *pflag.FlagSet) {
	own = pflag.NewFlagSet("", pflag.ContinueOnError)
	settings = pflag.NewFlagSet("", pflag.ContinueOnError)
	cmd.LocalNonPersistentFlags().VisitAll(func(f *pflag.Flag) {
		if _, ok := f.Annotations[settingAnnotation]; !ok {
			own.AddFlag(f)
		} else if cmd.Root().PersistentFlags().Lookup(f.Name) == nil {
			settings.AddFlag(f)
		}
	})
	return own, settings
}

// WithoutValue drops a value's name from the brackets in which only pflag needs it.
func WithoutValue(text string, f *pflag.Flag) string {
	value, _ := pflag.UnquoteUsage(f)
	return strings.NewReplacer(" ("+value+")", "", "("+value+"; ", "(").Replace(text)
}

func flagUsages(flags *pflag.FlagSet) string {
	text := flags.FlagUsages()
	flags.VisitAll(func(f *pflag.Flag) { text = WithoutValue(text, f) })
	return text
}

// PrintUsage keeps a command's own flags apart from the many that it shares with others.
func PrintUsage(cmd *cobra.Command) error {
	var text strings.Builder
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&text, "%s:\n%s\n\n", title, strings.TrimRight(body, "\n"))
		}
	}
	own, settings := OwnFlags(cmd)
	section("Usage", "  "+cmd.UseLine())
	section("Examples", cmd.Example)
	section("Flags", flagUsages(own))
	section("Settings, also read from FNRUNNER_* variables", flagUsages(settings))
	_, err := fmt.Fprintf(cmd.OutOrStderr(), "%skubectl's connection flags apply too; `%s --help` lists them.\n", &text,
		cmd.Root().CommandPath())
	return err
}
