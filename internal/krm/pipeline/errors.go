package pipeline

import (
	"cmp"
	"errors"
	"slices"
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
