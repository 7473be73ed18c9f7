package e2e

import (
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A link is a way to the API server that can be slow, gone or stalled.
type link struct {
	// delay is each way's, and perByte what sending takes.
	delay, perByte time.Duration

	down, stalled atomic.Bool
	generation    atomic.Int32
	mu            sync.Mutex
	conns         []net.Conn
}

// over returns the user with that link.
func (u *user) over(l *link) *user {
	return u.with("FNRUNNER_SERVER=https://" + u.addressVia(l, strings.TrimPrefix(config.Host, "https://")))
}

// addressVia returns an address that leads over the link to another.
func (u *user) addressVia(l *link, address string) string {
	listener := u.listen()
	u.Cleanup(func() {
		_ = listener.Close()
		l.drop()
	})
	go func() {
		for {
			in, err := listener.Accept()
			if err != nil {
				return
			}
			out, err := new(net.Dialer).DialContext(u.Context(), "tcp", address)
			if err != nil {
				_ = in.Close()
				continue
			}
			l.connect(in, out)
		}
	}()
	return listener.Addr().String()
}

func (l *link) connect(in, out net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down.Load() {
		_ = in.Close()
		_ = out.Close()
		return
	}
	l.conns = append(l.conns, in, out)
	go l.relay(in, out, 0)
	go l.relay(out, in, 2*l.delay) // TCP's own handshake
}

func (l *link) relay(to, from net.Conn, handshake time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 1024)
	defer close(inFlight)
	go func() {
		defer to.Close()
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	generation := l.generation.Load()
	time.Sleep(handshake)
	for {
		data := make([]byte, 16<<10)
		n, err := from.Read(data)
		if err != nil {
			return
		}
		time.Sleep(time.Duration(n) * l.perByte)
		if !l.stalled.Load() && generation == l.generation.Load() {
			inFlight <- packet{data: data[:n], due: time.Now().Add(l.delay)}
		}
	}
}

// drop ends the connections, and every new one until down is cleared.
func (l *link) drop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down.Store(true)
	for _, conn := range l.conns {
		_ = conn.Close()
	}
}

// orphan leaves the connections that there are open and silent, as after a change of network. New ones work.
func (l *link) orphan() { l.generation.Add(1) }
