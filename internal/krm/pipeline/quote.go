package pipeline

import (
	"bytes"
	"errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// quoteIfSafe lets an error about a function's output repeat that output, if the function is known to have had no secret.
func (s *Step) quoteIfSafe(err error, output []byte) error {
	if fault, ok := errors.AsType[*krm.OutputError](err); ok && !s.mayHaveSecret {
		fault.Reveal(output)
	}
	return err
}

// mayHaveHadSecret reports whether a call had anything but its input, or a Secret in its input
// or output. It looks for the word, since the output need not parse.
func mayHaveHadSecret(input []byte, out evaluator.Outcome) bool {
	word := []byte("Secret")
	return !out.InputOnly || bytes.Contains(input, word) || bytes.Contains(out.Stdout, word)
}
