package krm

import (
	"errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A FileError is a mistake in one of the user's files.
type FileError struct {
	Location Location
	Err      error
}

// InFile wraps an error in a FileError, with the line if the error has one.
func InFile(path string, err error) error {
	return &FileError{Location: Location{Path: path, Line: lineOf(err)}, Err: err}
}

// lineOf returns the line that an error is about, or 0.
func lineOf(err error) int {
	if fault, ok := errors.AsType[*yamlnode.Error](err); ok {
		return fault.Line
	}
	return 0
}

func (e *FileError) Error() string { return e.Location.Path + ": " + e.Err.Error() }
func (e *FileError) Unwrap() error { return e.Err }

// FileErrors returns all the FileErrors that an error wraps.
func FileErrors(err error) []*FileError {
	switch e := err.(type) { //nolint:errorlint // this walks the tree itself
	case *FileError:
		return []*FileError{e}
	case interface{ Unwrap() error }:
		return FileErrors(e.Unwrap())
	case interface{ Unwrap() []error }:
		var all []*FileError
		for _, inner := range e.Unwrap() {
			all = append(all, FileErrors(inner)...)
		}
		return all
	}
	return nil
}
