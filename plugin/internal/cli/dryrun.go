package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// A DryRunMode is the value of --dry-run, which every command spells as kubectl does.
type DryRunMode string

// These are the values of --dry-run.
const (
	noDryRun DryRunMode = "none"
	OnClient DryRunMode = "client"
	OnServer DryRunMode = "server"
)

// A DryRunFlag is --dry-run. Given without a value, it means client.
type DryRunFlag struct {
	Mode    DryRunMode
	choices []string
}

// Add declares the flag. It accepts none, client, and the modes in more.
func (f *DryRunFlag) Add(cmd *cobra.Command, usage string, more ...DryRunMode) {
	f.Mode = noDryRun
	for _, mode := range append([]DryRunMode{noDryRun, OnClient}, more...) {
		f.choices = append(f.choices, string(mode))
	}
	cmd.Flags().VarPF(f, "dry-run", "", usage).NoOptDefVal = string(OnClient)
	CompleteWords(cmd, "dry-run", f.choices...)
}

// IsOn reports whether the command must change nothing.
func (f *DryRunFlag) IsOn() bool { return f.Mode != noDryRun }

func (f *DryRunFlag) String() string { return string(f.Mode) }

func (*DryRunFlag) Type() string { return "MODE" }

func (f *DryRunFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return fmt.Errorf("it must be %s", strings.Join(f.choices, " or "))
	}
	f.Mode = DryRunMode(text)
	return nil
}
