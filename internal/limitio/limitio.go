// Package limitio reads untrusted input up to a limit. Refusing input that is too large takes little more memory than
// the limit.
package limitio

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
)

// A TooLargeError means that the input has more than Limit bytes.
type TooLargeError struct{ Limit int }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("it is over the limit of %d MiB", e.Limit>>20)
}

const (
	firstChunk   = 8 << 10
	largestChunk = 8 << 20
)

// ReadAll reads the input to its end, or returns a TooLargeError. On success the result is never nil.
func ReadAll(in io.Reader, limit int) ([]byte, error) {
	// Collect chunks and join them at the end, since a growing buffer leaves several times its size as garbage.
	var chunks [][]byte
	var chunk []byte
	total := 0
	for {
		if len(chunk) == cap(chunk) {
			chunks = append(chunks, chunk)
			chunk = make([]byte, 0, min(max(total, firstChunk), largestChunk))
		}
		n, err := in.Read(chunk[len(chunk):cap(chunk)])
		chunk = chunk[:len(chunk)+n]
		total += n
		if total > limit {
			return nil, &TooLargeError{Limit: limit}
		}
		if errors.Is(err, io.EOF) {
			return bytes.Join(append(chunks, chunk), nil), nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// ReadFile reads a file that the user named, which may be a pipe.
func ReadFile(name string, limit int) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := ReadAll(file, limit)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return content, nil
}

// ReadRegularFile reads a file that was found in a directory. It refuses a device or a pipe, or a link to one, without
// opening it, since opening could block.
func ReadRegularFile(name string, limit int) ([]byte, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file, or a link to one; replace or delete it", name)
	}
	if info.Size() > int64(limit) {
		return nil, fmt.Errorf("%s: %w", name, &TooLargeError{Limit: limit})
	}
	return ReadFile(name, limit)
}
