package cli

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const groupAnnotation = "fnrunner-group"

// PodSettings is the group of flags that has a help page of its own, and PodSettingsTopic names that page.
const (
	PodSettings      = "Pod settings"
	PodSettingsTopic = "pod-settings"
)

// Group puts the flags that add declares under a heading of the help. A flag that has a heading keeps it.
func Group(cmd *cobra.Command, title string, add func()) {
	before := map[string]bool{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { before[f.Name] = true })
	add()
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !before[f.Name] && groupOf(f) == "" {
			_ = cmd.Flags().SetAnnotation(f.Name, groupAnnotation, []string{title}) // It fails only for an unknown flag.
		}
	})
}

func groupOf(f *pflag.Flag) string { return strings.Join(f.Annotations[groupAnnotation], "") }

const helpTemplate = `{{.Short}}.
{{with .Long}}
{{.}}
{{end}}{{if .Runnable}}
Usage:
  {{.UseLine}}
{{end}}{{with .Example}}
Examples:
{{.}}
{{end}}{{range $group := .CommandGroups}}
{{.Title}}
{{range $.Commands}}{{if and (eq .GroupID $group.ID) (not .Hidden)}}  {{printf "%-13s" .Name}} {{.Short}}
{{end}}{{end}}{{end}}{{range .FlagGroups}}
{{.Name}}:
{{.FlagUsagesWrapped $.Width}}{{end}}{{if .HasPodSettings}}
The flags that shape pods and name images apply too: see "{{.Root.CommandPath}} help pod-settings".
{{end}}{{if .HasParent}}
The connection flags and -v apply too: see "{{.Root.CommandPath}} --help".
{{end}}`

// A helpPage is the data of helpTemplate.
type helpPage struct {
	*cobra.Command
	Width          int
	CommandGroups  []*cobra.Group
	FlagGroups     []*pflag.FlagSet
	HasPodSettings bool
}

// PrintHelp prints a command's help, with its flags in groups and wrapped to the terminal.
func PrintHelp(cmd *cobra.Command, _ []string) {
	page := helpPage{Command: cmd, Width: cmp.Or(terminalWidth(cmd.OutOrStdout()), 100)}
	if cmd.HasSubCommands() {
		page.CommandGroups = append(slices.Clone(cmd.Groups()), &cobra.Group{Title: "More:"})
	}
	groups := map[string]*pflag.FlagSet{}
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		title := groupOf(f)
		if title == PodSettings && cmd.Name() != PodSettingsTopic {
			page.HasPodSettings = true
			return
		}
		if groups[title] == nil {
			groups[title] = pflag.NewFlagSet(cmp.Or(title, "Flags"), pflag.ContinueOnError)
		}
		groups[title].AddFlag(ForHelp(f))
	})
	for _, title := range slices.Sorted(maps.Keys(groups)) {
		page.FlagGroups = append(page.FlagGroups, groups[title])
	}
	// The template is parsed only here, so that other commands do not pay for it at start-up.
	if err := template.Must(template.New("help").Parse(helpTemplate)).Execute(cmd.OutOrStdout(), page); err != nil {
		cmd.PrintErrln("error:", err)
	}
}

// ForHelp returns a copy of a flag as the help shows it. pflag takes a value's name from backquotes in the usage,
// so many usages end in "(`NAME`)". The copy has that name as its type, and does not repeat it in the text.
func ForHelp(f *pflag.Flag) *pflag.Flag {
	name, usage := pflag.UnquoteUsage(f)
	shown := *f
	shown.Usage = strings.NewReplacer(" ("+name+")", "", "("+name+"; ", "(").Replace(usage)
	if name != "" {
		shown.Value = namedValue{Value: f.Value, name: name}
	}
	if slices.Contains([]string{"0", "0s", "false", "none", "[]"}, f.DefValue) && name != "" {
		shown.DefValue = ""
	}
	return &shown
}

type namedValue struct {
	pflag.Value
	name string
}

func (v namedValue) Type() string { return v.name }
