package testcluster

import (
	"net"
	"sync"
)

// A podListener can break its connections, as a pod's end or a network's fault does.
type podListener struct {
	net.Listener
	mu    sync.Mutex
	conns []net.Conn
}

func (l *podListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, conn)
	return conn, nil
}

func (l *podListener) breakConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		_ = conn.Close()
	}
	l.conns = nil
}
