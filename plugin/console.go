package plugin

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"

	"golang.org/x/term"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// A console is stderr, and escapes all that is written to it. On a terminal its last line shows the pods that are starting.
type console struct {
	mu  sync.Mutex
	out io.Writer
	// width is zero unless out is a terminal.
	width  int
	colour bool
	// copies get all that is written, but not the last line.
	copies []io.WriteCloser
	// quiet hides progress. muted hides warnings too, and is set when stderr belongs to the function.
	quiet bool
	muted bool
	// stages holds the pods on the last line, which is there while drawn.
	stages map[string]podstate.Stage
	drawn  bool
	said   map[string]bool
}

func newConsole(out io.Writer) *console {
	return &console{
		out:    out,
		width:  terminalWidth(out),
		colour: takesColour(out),
		stages: map[string]podstate.Stage{},
		said:   map[string]bool{},
	}
}

// terminalWidth is zero for anything but a terminal.
func terminalWidth(out io.Writer) int {
	file, ok := out.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0
	}
	width, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, 80) // a terminal may never have been given a size
}

func (c *console) Write(text []byte) (int, error) {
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

func (c *console) copyTo(out io.WriteCloser) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies = append(c.copies, out)
}

func (c *console) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, out := range c.copies {
		_ = out.Close()
	}
	c.copies = nil
}

func (c *console) erase() {
	if c.drawn {
		c.drawn = false
		_, _ = io.WriteString(c.out, "\r\x1b[K")
	}
}

func (c *console) draw() {
	if c.width == 0 || c.quiet || len(c.stages) == 0 {
		return
	}
	var parts []string
	for _, pod := range slices.Sorted(maps.Keys(c.stages)) {
		parts = append(parts, fmt.Sprintf("pod %s: %s", pod, strings.ToLower(c.stages[pod].String())))
	}
	line := strings.Join(parts, ", ")
	if len(line) >= c.width {
		earliest := slices.Min(slices.Collect(maps.Values(c.stages)))
		line = fmt.Sprintf("%d pod(s): %s", len(parts), strings.ToLower(earliest.String()))
	}
	_, _ = io.WriteString(c.out, line)
	c.drawn = true
}

func (c *console) observe(event pool.Event) {
	switch event.Kind {
	case pool.Progress:
		c.redraw(func() { c.stages[event.Pod] = event.Stage })
		if event.Obstacle != "" {
			c.notice("Waiting for pod " + event.Pod + ": " + event.Obstacle)
		}
	case pool.StartEnded:
		c.redraw(func() { delete(c.stages, event.Pod) })
	case pool.Busy:
		c.notice("Waiting for " + event.Image + ": its pods are busy with other calls; --max-pods allows more")
	case pool.Created:
	}
}

func (c *console) redraw(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.erase()
	change()
	c.draw()
}

func (c *console) noteOutage(error) { c.notice("Waiting for the cluster, which does not answer") }

// warnOfOldVersion is heard even when muted, since the result may be wrong.
func (c *console) warnOfOldVersion(ref image.Ref, err error) {
	c.once(fmt.Sprintf("Warning: %s: it may run an old version, since the tag could not be checked: %v", ref, explain(err)))
}

func (c *console) notice(line string) {
	if !c.quiet {
		c.once(line)
	}
}

func (c *console) warn(warnings ...string) {
	if c.muted {
		return
	}
	for _, warning := range warnings {
		c.once("Warning: " + warning)
	}
}

func (c *console) once(line string) {
	c.mu.Lock()
	said := c.said[line]
	c.said[line] = true
	c.mu.Unlock()
	if !said {
		fmt.Fprintln(c, line)
	}
}

// HandleWarningHeader shows the API server's warnings.
func (c *console) HandleWarningHeader(_ int, _, text string) { c.warn(text) }
