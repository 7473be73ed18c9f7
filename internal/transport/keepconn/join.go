package keepconn

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/client-go/rest"
)

// Options say which server a command goes through.
type Options struct {
	Config    *rest.Config
	Identity  Identity
	Namespace string
	// Keep, unless it is zero, has the command use a background process, and sets how long that may be idle.
	Keep time.Duration
}

// Join returns nil if there is no server to go through. It does not log in.
func Join(ctx context.Context, options Options) (*Client, error) {
	shared := os.Getenv(SharedVariable)
	if options.Keep == 0 && shared == "" {
		return nil, nil
	}
	c, err := newClient(options)
	if err != nil {
		return nil, err
	}
	if options.Keep > 0 && checkPrivate(userDir()) == nil && c.attach(socketOf(c.key), options.Keep) == nil {
		return c, nil
	}
	if options.Keep > 0 {
		if err := c.start(ctx, options.Keep); err != nil {
			return nil, err
		}
		return c, nil
	}
	if checkPrivate(filepath.Dir(shared)) == nil && c.attach(shared, 0) == nil {
		return c, nil
	}
	return nil, nil
}

func (c *Client) attach(socket string, idle time.Duration) error {
	c.server = newConnection(socket, c.key)
	return c.server.lease(idle)
}

// start has commands that come at once start one process between them.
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
	if c.attach(socket, idle) == nil {
		return nil
	}
	if err := startBackground(ctx, socket); err != nil {
		return err
	}
	return c.attach(socket, idle)
}

func lock(ctx context.Context, socket string) (unlock func(), err error) {
	file := flock.New(lockOf(socket))
	if _, err := file.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", file.Path(), err)
	}
	return func() { _ = file.Unlock() }, nil
}
