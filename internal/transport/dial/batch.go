package dial

import (
	"net"
	"sync"
)

// maxBatch is how much may wait before a writer has to.
const maxBatch = 256 << 10

// A batching connection sends together what is written in quick succession. SPDY
// writes a frame field by field, and each write would otherwise be a message of
// its own, through the API server, the kubelet and the container runtime.
type batching struct {
	net.Conn
	mu sync.Mutex
	// room is signalled when pending has been taken, and when sending ends.
	room    sync.Cond
	pending []byte
	sending bool
	err     error
}

func newBatching(conn net.Conn) *batching {
	b := &batching{Conn: conn}
	b.room.L = &b.mu
	return b
}

// Write returns the error of an earlier write, if there was one.
func (b *batching) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.pending) >= maxBatch && b.err == nil {
		b.room.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	b.pending = append(b.pending, data...)
	if !b.sending {
		b.sending = true
		go b.send()
	}
	return len(data), nil
}

func (b *batching) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	var batch []byte
	for len(b.pending) > 0 && b.err == nil {
		batch, b.pending = b.pending, batch[:0]
		b.room.Broadcast()
		b.mu.Unlock()
		_, err := b.Conn.Write(batch)
		if err != nil {
			_ = b.Close() // so that readers learn of it too
		}
		b.mu.Lock()
		b.err = err
	}
	b.sending = false
	b.room.Broadcast()
}
