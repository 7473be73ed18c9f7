// Package transcript runs the plugin inside a test, and compares all that its commands print with a file in testdata.
//
// After a deliberate change, run the test with -update, and review the file's diff.
package transcript

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/internal/version"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

// An Outcome is all that a command shows.
type Outcome struct {
	Status         int
	Stdout, Stderr string
}

// Run runs one command of the plugin. In its output, words in capitals replace what differs between runs.
func Run(t *testing.T, args ...string) Outcome {
	var stdout, stderr bytes.Buffer
	streams := genericiooptions.IOStreams{Out: &stdout, ErrOut: &stderr}
	status := plugin.Run(t.Context(), streams, append([]string{"kubectl-fnrunner"}, args...))
	return Outcome{Status: status, Stdout: stdout.String(), Stderr: stderr.String()}.
		Replace(`sha256:[0-9a-f]{64}`, "DIGEST").
		Replace(`\b[0-9a-f]{8,}\b`, "HASH").
		Replace(`\d{4}-\d\d-\d\d`, "DATE").
		Replace(`(?m)\b[0-9.]+m?s$`, "DURATION").
		Replace(`127\.0\.0\.1:\d+`, "LOOPBACK").
		Replace(`test-[a-z0-9]{5}\b`, "NAMESPACE").
		Replace(regexp.QuoteMeta(version.Version), "VERSION")
}

// Replace returns the outcome with each match of a regular expression replaced.
func (o Outcome) Replace(pattern, with string) Outcome {
	expression := regexp.MustCompile(pattern)
	o.Stdout = expression.ReplaceAllString(o.Stdout, with)
	o.Stderr = expression.ReplaceAllString(o.Stderr, with)
	return o
}

// Grep returns the outcome with only those lines of stdout that match a regular expression.
func (o Outcome) Grep(pattern string) Outcome {
	lines := regexp.MustCompile(`(?m)^.*(`+pattern+`).*\n`).FindAllString(o.Stdout, -1)
	o.Stdout = strings.Join(lines, "")
	return o
}

// A Transcript collects outcomes.
type Transcript struct{ text strings.Builder }

// New returns a Transcript that must equal testdata/TESTNAME.txt when the test ends.
func New(t *testing.T) *Transcript {
	tr := new(Transcript)
	name, err := filepath.Abs(filepath.Join("testdata", strings.ReplaceAll(t.Name(), "/", "-")+".txt"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if *update {
			if err := os.WriteFile(name, []byte(tr.text.String()), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(name)
		if diff := cmp.Diff(string(want), tr.text.String()); diff != "" || err != nil {
			t.Errorf("%s: %v (-want +got):\n%s", name, err, diff)
		}
	})
	return tr
}

// Add appends an outcome under a title.
func (tr *Transcript) Add(title string, outcome Outcome) {
	fmt.Fprintf(&tr.text, "=== %s: exit status %d\n", title, outcome.Status)
	for line := range strings.Lines(outcome.Stderr) {
		fmt.Fprintln(&tr.text, strings.TrimRight("stderr| "+line, " \n"))
	}
	for line := range strings.Lines(outcome.Stdout) {
		fmt.Fprintln(&tr.text, strings.TrimRight("stdout| "+line, " \n"))
	}
}
