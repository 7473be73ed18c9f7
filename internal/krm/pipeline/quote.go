package pipeline

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// quoteIfSafe adds the lines at fault to an error about a function's output, if the function is known to have had
// no secret. The line before the fault is quoted too, since a parser often notices a stray line only at the next.
func quoteIfSafe(err error, input []byte, out evaluator.Outcome) error {
	fault, ok := errors.AsType[*krm.OutputError](err)
	if !ok || !out.InputOnly || mentionsSecret(input) || mentionsSecret(out.Stdout) {
		return err
	}
	number := 0
	for line := range bytes.Lines(out.Stdout) {
		number++
		if number > fault.Line {
			break
		}
		if number >= fault.Line-1 {
			fault.Quote += fmt.Sprintf("\n  line %d: %.200q", number, bytes.TrimRight(line, "\r\n"))
		}
	}
	return err
}

// mentionsSecret reports whether a text may hold a Secret. It looks for the word, since the text need not parse.
func mentionsSecret(text []byte) bool { return bytes.Contains(text, []byte("Secret")) }
