package pipeline

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// ErrReported means that a function failed, and that the progress lines have already said how.
var ErrReported = errors.New("a function failed")

// JoinFailures joins the errors that have not been printed yet, without duplicates.
// If there are none, it returns ErrReported if that was among the errors, and otherwise nil.
func JoinFailures(errs ...error) error {
	var unreported []error
	var reported error
	for _, err := range errs {
		switch {
		case err == nil:
		case errors.Is(err, ErrReported):
			reported = ErrReported
		case !slices.ContainsFunc(unreported, func(other error) bool { return other.Error() == err.Error() }):
			unreported = append(unreported, err)
		}
	}
	return cmp.Or(errors.Join(unreported...), reported)
}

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
