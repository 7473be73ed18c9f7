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
func (s *Step) quoteIfSafe(err error, output []byte) error {
	fault, ok := errors.AsType[*krm.OutputError](err)
	if !ok || s.mayHaveSecret {
		return err
	}
	number := 0
	for line := range bytes.Lines(output) {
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

// mayHaveHadSecret reports whether a call had anything but its input, or a Secret in its input
// or output. It looks for the word, since the output need not parse.
func mayHaveHadSecret(input []byte, out evaluator.Outcome) bool {
	word := []byte("Secret")
	return !out.InputOnly || bytes.Contains(input, word) || bytes.Contains(out.Stdout, word)
}
