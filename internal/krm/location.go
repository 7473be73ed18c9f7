package krm

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Location is a place in the user's files, as they were read.
type Location struct {
	// Path is the file as the user would write it. Line is 0 if it is not known.
	Path string
	Line int
}

func (l Location) String() string {
	if l.Line == 0 {
		return l.Path
	}
	return fmt.Sprintf("%s:%d", l.Path, l.Line)
}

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

// A Result is a function's result, with the places in the user's files that it is about.
type Result struct {
	evaluator.Result
	// Locations has an entry for each resource that fits the result. It is zero for one that is in no file.
	Locations []Location `json:"-"`
}

// LocationsOr returns the result's locations, with a fallback in place of each that is unknown.
func (r Result) LocationsOr(fallback Location) []Location {
	if len(r.Locations) == 0 {
		return []Location{fallback}
	}
	locations := make([]Location, len(r.Locations))
	for i, location := range r.Locations {
		locations[i] = cmp.Or(location, fallback)
	}
	return locations
}

// Ambiguity returns a remark to print after a result that fits several resources, and "" for any other.
func (r Result) Ambiguity() string {
	if len(r.Locations) < 2 {
		return ""
	}
	return fmt.Sprintf(" (matches %d resources, and may be about any of them)", len(r.Locations))
}
