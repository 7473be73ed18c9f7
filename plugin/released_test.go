package plugin

import (
	"cmp"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

var flagRow = regexp.MustCompile("^\\| `(?:-(\\w), )?--([\\w-]+)(\\[=\\w+\\])?( .*?)?` \\|")

// TestReleasedCommandsStillExist holds the commands to the last release's reference.
func TestReleasedCommandsStillExist(t *testing.T) {
	reference, err := os.ReadFile("../test/compat/released/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	var commands []string
	isSetting := false
	rows := 0
	for line := range strings.Lines(string(reference)) {
		line = strings.TrimSpace(line)
		if heading, ok := strings.CutPrefix(line, "## "); ok {
			commands = []string{heading}
			isSetting = heading == "Settings"
			if !isSetting {
				flagsOf(t, heading)
			}
		}
		if list, ok := strings.CutPrefix(line, "For "); ok && isSetting {
			commands = strings.Split(strings.TrimSuffix(list, ":"), ", ")
		}
		row := flagRow.FindStringSubmatch(line)
		if row == nil {
			continue
		}
		rows++
		for _, command := range commands {
			checkFlag(t, command, row, isSetting)
		}
	}
	if want := strings.Count(string(reference), "\n| `"); rows == 0 || rows != want {
		t.Errorf("%d of %d flags were understood", rows, want)
	}
	// The reference gives kubectl's flags in one sentence.
	for _, name := range []string{"namespace", "context", "kubeconfig", "server", "token", "as"} {
		checkVariable(t, "list", name)
	}
}

func flagsOf(t *testing.T, command string) *pflag.FlagSet {
	cmd, _, err := testRoot(t).Find([]string{command})
	if err != nil || cmd.Name() != command {
		t.Fatalf("the command %s is gone", command)
	}
	cmd.Flags().AddFlagSet(cmd.InheritedFlags())
	return cmd.Flags()
}

func checkFlag(t *testing.T, command string, row []string, isSetting bool) {
	shorthand := row[1]
	name := row[2]
	needsValue := row[4] != ""
	f := flagsOf(t, command).Lookup(name)
	switch {
	case f == nil:
		t.Errorf("%s --%s is gone", command, name)
	case shorthand != "" && f.Shorthand != shorthand:
		t.Errorf("%s -%s is gone", command, shorthand)
	case needsValue != (f.NoOptDefVal == ""):
		t.Errorf("%s --%s has changed whether it takes a value", command, name)
	case isSetting:
		checkVariable(t, command, name)
	}
}

func checkVariable(t *testing.T, command, name string) {
	flags := flagsOf(t, command)
	value := map[string]string{"bool": "true", "duration": "1s"}[flags.Lookup(name).Value.Type()]
	if value == "" {
		value = cmp.Or(flags.Lookup(name).DefValue, "1")
	}
	value = strings.Replace(value, "[]", "1", 1)
	key := "FNRUNNER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if err := cli.ReadEnvironment(flags, map[string]string{key: value}); err != nil || !flags.Changed(name) {
		t.Errorf("%s no longer reads %s: %v", command, key, err)
	}
}
