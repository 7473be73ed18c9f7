package dial

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
)

func TestBatchingKeepsOrderAndReportsFailure(t *testing.T) {
	near, far := net.Pipe()
	conn := newBatching(near)
	sent, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), 4*maxBatch))
	failed := make(chan error)
	go func() {
		var err error
		for piece := range slices.Chunk(sent, 7) {
			_, err = conn.Write(piece)
		}
		for err == nil { // until it has waited for room, and the far end has gone
			_, err = conn.Write(sent)
		}
		failed <- err
	}()
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("what arrived is not what was sent (%v)", err)
	}
	_ = far.Close()
	if err := <-failed; !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the connection's error", err)
	}
}
