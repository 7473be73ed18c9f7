package keepconn

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"k8s.io/klog/v2"
)

// silenceLimit is how long a server may go without a heartbeat or an answer before it counts as dead.
const silenceLimit = 2 * time.Second

var errServerGone = errors.New("the process that kept the connection is gone")

// A connection is a command's link to a server's socket.
type connection struct {
	socket string
	key    string
	// abandon cancels life, which ends every request and call that goes through the server.
	life      context.Context
	abandon   context.CancelFunc
	transport *http.Transport
}

func newConnection(socket, key string) *connection {
	c := &connection{socket: socket, key: key}
	c.life, c.abandon = context.WithCancel(context.Background())
	c.transport = &http.Transport{
		DialContext:         func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		DisableCompression:  true,
		MaxIdleConnsPerHost: 16,
	}
	return c
}

func (c *connection) isAlive() bool { return c.life.Err() == nil }

func (c *connection) dial(ctx context.Context) (net.Conn, error) {
	if !c.isAlive() {
		return nil, errServerGone
	}
	conn, err := dialSocket(ctx, c.socket)
	if err != nil {
		return nil, err
	}
	return &leasedConn{Conn: conn, forget: context.AfterFunc(c.life, func() { _ = conn.Close() })}, nil
}

// A leasedConn is closed when its server is abandoned.
type leasedConn struct {
	net.Conn
	forget func() bool
}

func (c *leasedConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// send makes a request to the server. If the server itself fails, send abandons it.
func (c *connection) send(req *http.Request) (*http.Response, error) {
	req.Header.Set(keyHeader, c.key)
	resp, err := c.transport.RoundTrip(req)
	if err == nil && resp.Header.Get(failedHeader) != "" {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		err = errors.Join(errors.New(string(bytes.TrimSpace(text))), resp.Body.Close())
	}
	if err == nil {
		return resp, nil
	}
	if req.Context().Err() == nil {
		klog.FromContext(req.Context()).V(4).Info("The kept connection cannot be used", "err", err)
		c.abandon()
	}
	return nil, err
}

// ask makes a control request with a JSON body, and decodes the JSON reply. The question and the answer may each be nil.
func (c *connection) ask(ctx context.Context, method, path string, question, answer any) error {
	var body io.Reader
	if question != nil {
		text, err := json.Marshal(question)
		if err != nil {
			return err
		}
		body = bytes.NewReader(text)
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+controlHost+path, body)
	if err != nil {
		return err
	}
	resp, err := c.send(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil || answer == nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

// lease keeps the server running until it is abandoned, and abandons it if its heartbeats stop.
// It also sets the server's idle time, unless idle is zero.
func (c *connection) lease(log klog.Logger, idle time.Duration) error {
	req, err := http.NewRequestWithContext(c.life, http.MethodGet, fmt.Sprintf("http://%s/lease?idle=%dns", controlHost, idle), nil)
	if err != nil {
		return err
	}
	overdue := time.AfterFunc(silenceLimit, c.abandon)
	resp, err := c.send(req) //nolint:bodyclose // the goroutine closes it
	if err != nil {
		return err
	}
	go func() {
		defer resp.Body.Close()
		defer c.abandon()
		for {
			if _, err := resp.Body.Read(make([]byte, 64)); err != nil {
				log.V(4).Info("The link to the kept connection has ended", "err", err)
				return
			}
			overdue.Reset(silenceLimit)
		}
	}()
	return nil
}
