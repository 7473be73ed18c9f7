package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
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

const groupAnnotation = "fnrunner-group"

// PodSettings is the group of flags that has a help page of its own, and PodSettingsTopic is that page.
const (
	PodSettings      = "Pod settings"
	PodSettingsTopic = "pod-settings"
)

// Group puts the flags that add declares under a heading of the help, unless they have one.
func Group(cmd *cobra.Command, title string, add func()) {
	before := map[string]bool{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { before[f.Name] = true })
	add()
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !before[f.Name] && groupOf(f) == "" {
			_ = cmd.Flags().SetAnnotation(f.Name, groupAnnotation, []string{title}) // the flag exists
		}
	})
}

func groupOf(f *pflag.Flag) string { return strings.Join(f.Annotations[groupAnnotation], "") }

// A helpPage is text that is wrapped to the terminal.
type helpPage struct {
	strings.Builder
	width int
}

// The columns in which the texts of flags and of commands begin.
const (
	usageColumn   = 32
	summaryColumn = 16
)

// wrap writes a lead, and a text beside or below it whose lines begin in a column.
func (p *helpPage) wrap(lead, text string, indent int) {
	if indent > 0 && len(lead) >= indent-1 {
		fmt.Fprintln(p, lead)
		lead = ""
	}
	line := fmt.Sprintf("%-*s", indent, lead)
	for word := range strings.FieldsSeq(text) {
		if len(line) > indent && len(line)+len(word) > p.width {
			fmt.Fprintln(p, strings.TrimRight(line, " "))
			line = strings.Repeat(" ", indent)
		}
		line += word + " "
	}
	fmt.Fprintln(p, strings.TrimRight(line, " "))
}

func (p *helpPage) paragraphs(text string) {
	for paragraph := range strings.SplitSeq(strings.TrimSpace(text), "\n\n") {
		p.wrap("", paragraph, 0)
		p.WriteString("\n")
	}
}

func (p *helpPage) section(title, body string) {
	if body != "" {
		fmt.Fprintf(p, "%s:\n%s\n\n", title, strings.TrimRight(body, "\n"))
	}
}

func (p *helpPage) flags(title string, flags *pflag.FlagSet) {
	list := &helpPage{width: p.width}
	flags.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden {
			name, usage := DescribeFlag(f)
			list.wrap("  "+name, usage, usageColumn)
		}
	})
	p.section(title, list.String())
}

// DescribeFlag returns how a flag is written, and what it does.
func DescribeFlag(f *pflag.Flag) (name, usage string) {
	value, usage := pflag.UnquoteUsage(f)
	// Only pflag needs the value's name in the text.
	usage = strings.NewReplacer(" ("+value+")", "", "("+value+"; ", "(").Replace(usage)
	name = strings.TrimSpace("--" + f.Name + " " + value)
	if f.NoOptDefVal != "" && value != "" {
		name = "--" + f.Name + "[=" + f.NoOptDefVal + "]"
	}
	if f.Shorthand != "" {
		name = "-" + f.Shorthand + ", " + name
	}
	if !slices.Contains([]string{"", "0", "0s", "false", "none", "[]"}, f.DefValue) {
		usage += " (default " + f.DefValue + ")"
	}
	return name, usage
}

// PrintHelp is every command's help function.
func PrintHelp(cmd *cobra.Command, _ []string) {
	page := &helpPage{width: cmp.Or(terminalWidth(cmd.OutOrStdout()), 100)}
	page.paragraphs(cmd.Short + ". " + cmd.Long)
	if cmd.Runnable() {
		page.WriteString("Usage:\n")
		page.wrap("", cmd.UseLine(), 2)
		page.WriteString("\n")
	}
	page.section("Examples", cmd.Example)
	page.commands(cmd)

	groups := map[string]*pflag.FlagSet{}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		if groups[groupOf(f)] == nil {
			groups[groupOf(f)] = pflag.NewFlagSet("", pflag.ContinueOnError)
		}
		groups[groupOf(f)].AddFlag(f)
	})
	for _, title := range slices.Sorted(maps.Keys(groups)) {
		if title != PodSettings || cmd.Name() == PodSettingsTopic {
			page.flags(cmp.Or(title, "Flags"), groups[title])
		}
	}
	root := cmd.Root().CommandPath()
	if groups[PodSettings] != nil && cmd.Runnable() {
		page.paragraphs(fmt.Sprintf("The flags that shape pods and name images apply too; `%s help %s` lists them.", root,
			PodSettingsTopic))
	}
	if cmd.HasParent() {
		page.paragraphs(fmt.Sprintf("kubectl's connection flags apply too; `%s --help` lists them.", root))
	}
	fmt.Fprintln(cmd.OutOrStdout(), strings.TrimSpace(page.String()))
}

func (p *helpPage) commands(parent *cobra.Command) {
	for _, group := range append(slices.Clone(parent.Groups()), &cobra.Group{Title: "More:"}) {
		list := &helpPage{width: p.width}
		for _, cmd := range parent.Commands() {
			if cmd.GroupID == group.ID && !cmd.Hidden {
				list.wrap("  "+cmd.Name(), cmd.Short, summaryColumn)
			}
		}
		p.section(strings.TrimSuffix(group.Title, ":"), list.String())
	}
}
