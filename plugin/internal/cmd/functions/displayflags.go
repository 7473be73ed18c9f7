package functions

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// displayFlags choose how much a command prints about its steps.
type displayFlags struct {
	quiet bool
	trace traceFlag
}

func (f *displayFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "Print only findings, warnings and failures")
	f.trace.add(cmd)
}

func (f *displayFlags) display(c *cli.Console) pipeline.Display {
	return pipeline.Display{
		Quiet:          f.quiet,
		Verbose:        c.IsVerbose(),
		LiveStderr:     c.IsTerminal(),
		KeepsExchanges: f.trace.dir != "",
		Remedies:       cli.Remedies,
	}
}

// A stopwatch splits a command's time into phases.
type stopwatch struct {
	last   time.Time
	phases []string
}

func startStopwatch() *stopwatch { return &stopwatch{last: time.Now()} }

func (w *stopwatch) lap(phase string) {
	w.phases = append(w.phases, fmt.Sprint(time.Since(w.last).Round(100*time.Microsecond), " ", phase))
	w.last = time.Now()
}

func (w *stopwatch) String() string { return "Time: " + strings.Join(w.phases, ", ") }
