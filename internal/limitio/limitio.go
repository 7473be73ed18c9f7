// Package limitio reads input whose size somebody else chooses, and refuses
// too much of it before that has cost more memory than the limit.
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

// ReadAll reads up to the end of the input. The result is not nil if the error is.
func ReadAll(in io.Reader, limit int) ([]byte, error) {
	// A buffer that grows leaves several times its size as garbage, so the chunks are joined only at the end.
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

// ReadRegularFile reads a file that was found in a directory. That may be a link
// to a device or a pipe, which is refused without being opened.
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
