package keepconn

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

// Options say which server a command goes through.
type Options struct {
	Config    *rest.Config
	Identity  Identity
	Namespace string
	// Keep is how long the background process may be idle. If it is zero, no background process is used.
	Keep time.Duration
}

// Join connects to the background process, which it starts if necessary, or else to the server
// that SharedVariable names. It returns nil if there is no server to use. It gets no credentials yet.
func Join(ctx context.Context, options Options) (*Client, error) {
	shared := os.Getenv(SharedVariable)
	if options.Keep == 0 && shared == "" {
		return nil, nil
	}
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	if options.Keep > 0 && checkPrivate(userDir()) == nil && c.attach(ctx, socketOf(c.key), options.Keep) == nil {
		return c, nil
	}
	if options.Keep > 0 {
		if err := c.start(ctx, options.Keep); err != nil {
			return nil, err
		}
		return c, nil
	}
	if checkPrivate(filepath.Dir(shared)) == nil && c.attach(ctx, shared, 0) == nil {
		return c, nil
	}
	return nil, nil
}

func (c *Client) attach(ctx context.Context, socket string, idle time.Duration) error {
	log := klog.FromContext(ctx)
	c.server = newConnection(socket, c.key)
	if err := c.server.lease(log, idle); err != nil {
		return err
	}
	log.V(4).Info("Using a kept connection", "socket", socket)
	return nil
}

// start starts the background process and attaches to it. A lock keeps concurrent commands from starting one each.
func (c *Client) start(ctx context.Context, idle time.Duration) error {
	if _, err := MakeUserDir(); err != nil {
		return err
	}
	socket := socketOf(c.key)
	unlock, err := lock(ctx, socket)
	if err != nil {
		return err
	}
	defer unlock()
	if c.attach(ctx, socket, idle) == nil {
		return nil
	}
	if err := startBackground(ctx, socket); err != nil {
		return err
	}
	return c.attach(ctx, socket, idle)
}

func lock(ctx context.Context, socket string) (unlock func(), err error) {
	file := flock.New(lockOf(socket))
	if _, err := file.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", file.Path(), err)
	}
	return func() { _ = file.Unlock() }, nil
}
