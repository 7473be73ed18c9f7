package pipeline

import (
	"bytes"
	"io"
	"sync"
)

// A Relay holds output back until it is its turn, so that work which overlaps is heard in order.
type Relay struct {
	mu   sync.Mutex
	held bytes.Buffer
	live io.Writer
}

func (r *Relay) Write(text []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.live != nil {
		return r.live.Write(text)
	}
	return r.held.Write(text)
}

// GoLive passes on what was held, and from then on every write.
func (r *Relay) GoLive(out io.Writer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live = out
	if r.held.Len() > 0 {
		_, _ = r.held.WriteTo(out)
	}
}
