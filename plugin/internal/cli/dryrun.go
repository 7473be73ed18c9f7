package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// A DryRunMode is the value of --dry-run, which every command spells as kubectl does.
type DryRunMode string

// The modes.
const (
	forReal  DryRunMode = "none"
	OnClient DryRunMode = "client"
	OnServer DryRunMode = "server"
)

// DryRunFlag is client when it is given bare.
type DryRunFlag struct {
	Mode    DryRunMode
	choices []string
}

// Add declares the flag, with none, client and any more modes.
func (f *DryRunFlag) Add(cmd *cobra.Command, usage string, more ...DryRunMode) {
	f.Mode = forReal
	for _, mode := range append([]DryRunMode{forReal, OnClient}, more...) {
		f.choices = append(f.choices, string(mode))
	}
	cmd.Flags().VarPF(f, "dry-run", "", usage).NoOptDefVal = string(OnClient)
	CompleteWords(cmd, "dry-run", f.choices...)
}

// IsOn reports whether nothing is to be changed.
func (f *DryRunFlag) IsOn() bool { return f.Mode != forReal }

func (f *DryRunFlag) String() string { return string(f.Mode) }

func (*DryRunFlag) Type() string { return "MODE" }

func (f *DryRunFlag) Set(text string) error {
	if !slices.Contains(f.choices, text) {
		return fmt.Errorf("it must be %s", strings.Join(f.choices, " or "))
	}
	f.Mode = DryRunMode(text)
	return nil
}
