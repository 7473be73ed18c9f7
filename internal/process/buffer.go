package process

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

const maxStderr = 1 << 20

// A Buffer collects a function's stdout, up to a limit. It keeps the data in chunks,
// because a single slice would take several times the data's size while it grows.
type Buffer struct {
	// Limit is the most bytes to accept. Zero means evaluator.MaxStream.
	Limit int
	// Reserve, if set, is asked before more bytes are stored. Its error fails the write.
	Reserve func(size int) error
	// Chunks holds the data. No chunk is larger than evaluator.ChunkSize.
	Chunks [][]byte

	size int
}

func (b *Buffer) Write(data []byte) (int, error) {
	if limit := cmp.Or(b.Limit, evaluator.MaxStream); b.size+len(data) > limit {
		return 0, fmt.Errorf("%w of %d bytes", ErrTooMuchOutput, limit)
	}
	if b.Reserve != nil {
		if err := b.Reserve(len(data)); err != nil {
			return 0, err
		}
	}
	for rest := data; len(rest) > 0; {
		chunk := b.chunkWithRoom(len(rest))
		n := min(len(rest), cap(*chunk)-len(*chunk))
		*chunk = append(*chunk, rest[:n]...)
		rest = rest[n:]
		b.size += n
	}
	return len(data), nil
}

// chunkWithRoom returns the last chunk, after adding a new one if it is full. Chunks grow with the data.
func (b *Buffer) chunkWithRoom(wanted int) *[]byte {
	last := len(b.Chunks) - 1
	if last < 0 || len(b.Chunks[last]) == cap(b.Chunks[last]) {
		b.Chunks = append(b.Chunks, make([]byte, 0, min(max(wanted, b.size), evaluator.ChunkSize)))
		last++
	}
	return &b.Chunks[last]
}

// Len returns the number of bytes in the buffer.
func (b *Buffer) Len() int { return b.size }

// Bytes returns a copy of the data in one piece.
func (b *Buffer) Bytes() []byte { return slices.Concat(b.Chunks...) }

// A clippedBuffer collects stderr. Past maxStderr bytes, it keeps only the start and the end.
type clippedBuffer struct {
	mu         sync.Mutex
	head, tail []byte
	total      int
}

func (b *clippedBuffer) Write(data []byte) (int, error) {
	const half = maxStderr / 2
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += len(data)
	n := min(len(data), half-len(b.head))
	b.head = append(b.head, data[:n]...)
	b.tail = append(b.tail, data[n:]...)
	if len(b.tail) > half {
		b.tail = b.tail[len(b.tail)-half:]
	}
	return len(data), nil
}

func (b *clippedBuffer) headFrom(offset int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.head[offset:])
}

// bytes returns what was kept. Call it only after the last Write.
func (b *clippedBuffer) bytes() []byte {
	if lost := b.total - len(b.head) - len(b.tail); lost > 0 {
		return fmt.Appendf(b.head, "\n[%d bytes left out]\n%s", lost, b.tail)
	}
	return append(b.head, b.tail...)
}
