package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// A Console writes to stderr, and escapes control characters so that a function's text cannot steer the terminal.
// On a terminal it keeps a status line at the bottom, which shows the pods that are starting, or else a Tally.
type Console struct {
	mu  sync.Mutex
	out pipeWriter
	// width is zero unless out is a terminal.
	width  int
	colour bool
	// copies get everything that is written, except the status line.
	copies []io.WriteCloser
	// Quiet hides progress. muted hides warnings too.
	Quiet     bool
	muted     bool
	verbosity *verbosity
	// The status line shows stages, or else tally. drawn is set while that line is on the screen.
	tally  string
	stages map[string]podstate.Stage
	drawn  bool
	// said holds the notices and warnings that have been printed.
	said map[string]bool
}

func newConsole(out pipeWriter) *Console {
	c := &Console{
		out:    out,
		width:  terminalWidth(out),
		colour: supportsColour(out),
		stages: map[string]podstate.Stage{},
		said:   map[string]bool{},
	}
	c.verbosity = newVerbosity(c)
	return c
}

// terminalWidth returns a terminal's columns, and zero for any other writer.
func terminalWidth(out io.Writer) int {
	if pipe, ok := out.(pipeWriter); ok {
		out = pipe.Writer
	}
	file, ok := out.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, 80) // A pseudo-terminal reports zero until somebody sets its size.
}

func (c *Console) Write(text []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	defer c.draw()
	escaped := plaintext.Escape(string(text))
	for _, out := range c.copies {
		_, _ = io.WriteString(out, escaped)
	}
	if c.colour {
		escaped = colourVerdicts(escaped)
	}
	_, err := io.WriteString(c.out, escaped)
	return len(text), err
}

// CopyTo sends everything that is written from now on to another writer too.
func (c *Console) CopyTo(out io.WriteCloser) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies = append(c.copies, out)
}

// Close closes the writers that CopyTo added.
func (c *Console) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, out := range c.copies {
		_ = out.Close()
	}
	c.copies = nil
}

func (c *Console) erase() {
	if c.drawn {
		c.drawn = false
		_, _ = io.WriteString(c.out, "\r\x1b[K")
	}
}

func (c *Console) draw() {
	if c.width == 0 || c.Quiet || (len(c.stages) == 0 && c.tally == "") {
		return
	}
	var parts []string
	for _, pod := range slices.Sorted(maps.Keys(c.stages)) {
		parts = append(parts, fmt.Sprintf("pod %s: %s", pod, strings.ToLower(c.stages[pod].String())))
	}
	line := cmp.Or(strings.Join(parts, ", "), c.tally)
	if len(line) >= c.width && len(parts) > 0 {
		earliest := slices.Min(slices.Collect(maps.Values(c.stages)))
		line = fmt.Sprintf("%d pod(s): %s", len(parts), strings.ToLower(earliest.String()))
	}
	_, _ = io.WriteString(c.out, line[:min(len(line), c.width-1)])
	c.drawn = true
}

func (c *Console) observe(event pool.Event) {
	switch event.Kind {
	case pool.Progress:
		c.redraw(func() { c.stages[event.Pod] = event.Stage })
		if event.Obstacle != "" {
			c.Notice("Waiting for pod " + event.Pod + ": " + event.Obstacle)
		}
	case pool.StartEnded:
		c.redraw(func() { delete(c.stages, event.Pod) })
	case pool.Busy:
		line := "Waiting for " + event.Image + ": its pods are busy with other calls"
		if event.IsAtLimit {
			line += "; --max-pods allows more"
		}
		c.Notice(line)
	case pool.Created:
	}
}

func (c *Console) redraw(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	change()
	c.draw()
}

// Notice prints a line of progress, unless the Console is quiet or has printed that line before.
func (c *Console) Notice(line string) {
	if !c.Quiet {
		c.once(line)
	}
}

// Warn prints each warning once.
func (c *Console) Warn(warnings ...string) {
	if c.muted {
		return
	}
	for _, warning := range warnings {
		c.once("Warning: " + warning)
	}
}

func (c *Console) once(line string) {
	c.mu.Lock()
	said := c.said[line]
	c.said[line] = true
	c.mu.Unlock()
	if !said {
		fmt.Fprintln(c, line)
	}
}

// HandleWarningHeader prints the API server's warnings. It implements rest.WarningHandler.
func (c *Console) HandleWarningHeader(_ int, _, text string) { c.Warn(text) }

// IsTerminal reports whether stderr is a terminal.
func (c *Console) IsTerminal() bool { return c.width > 0 }

// Mute hides progress and warnings. A command calls it when its stderr must carry only the function's own.
func (c *Console) Mute() {
	c.Quiet = true
	c.muted = true
	c.colour = false
}

// CopyToTerminal copies the output to the controlling terminal, if there is one. Helm hides a post-renderer's stderr,
// so its user would otherwise see no findings.
func (c *Console) CopyToTerminal() {
	if c.IsTerminal() {
		return
	}
	name := "/dev/tty"
	if runtime.GOOS == "windows" {
		name = "CONOUT$"
	}
	if terminal, err := os.OpenFile(name, os.O_WRONLY, 0); err == nil {
		c.CopyTo(terminal)
	}
}

const (
	// tallyAfter delays the first count, so that a quick render does not flicker.
	tallyAfter  = time.Second
	tallyPeriod = 200 * time.Millisecond
)

// A Tally shows how many packages are done, on the Console's status line.
type Tally struct {
	done    atomic.Int64
	cancel  context.CancelFunc
	drawing sync.WaitGroup
}

// ShowTally starts a Tally of total packages. The caller must call Hide.
func (c *Console) ShowTally(total int, pods func() int) *Tally {
	ctx, cancel := context.WithCancel(context.Background())
	t := &Tally{cancel: cancel}
	if !c.IsTerminal() || total < 2 {
		return t
	}
	t.drawing.Go(func() {
		defer c.redraw(func() { c.tally = "" })
		for delay := tallyAfter; ; delay = tallyPeriod {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return
			}
			line := fmt.Sprintf("%d of %d packages done, on %d pod(s)", t.done.Load(), total, pods())
			c.redraw(func() { c.tally = line })
		}
	})
	return t
}

// Add counts one more finished package.
func (t *Tally) Add() { t.done.Add(1) }

// Hide stops the Tally and erases its line.
func (t *Tally) Hide() {
	t.cancel()
	t.drawing.Wait()
}
