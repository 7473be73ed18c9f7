package keepconn

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// ServeCommand is the program's hidden command that calls Serve, with the socket as its argument.
const ServeCommand = "keep-connection-server"

// startLimit is how long a new background process may take to listen.
const startLimit = 5 * time.Second

// startBackground replaces whatever has the socket, and returns when the new process listens there.
func startBackground(ctx context.Context, socket string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	_ = os.Remove(socket)
	cmd := exec.Command(self, ServeCommand, socket) //nolint:noctx // it outlives this command
	cmd.Args[0] = "kubectl-fnrunner"                // and not the name of a stand-in
	detach(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		_ = cmd.Wait()
		cancel()
	}()
	listens := func(ctx context.Context) (bool, error) {
		conn, err := dialSocket(ctx, socket)
		return err == nil && conn.Close() == nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, startLimit, false, listens) != nil {
		return errors.New("the background process did not start")
	}
	return nil
}

// A Process is a background process of this user.
type Process struct {
	Status
	Socket string
}

// List returns the background processes that answer, and removes the sockets of those that do not.
func List(ctx context.Context) ([]Process, error) {
	if err := checkPrivate(userDir()); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return nil, err
	}
	entries, err := os.ReadDir(userDir())
	if err != nil {
		return nil, err
	}
	var found []Process
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".sock" {
			continue
		}
		p := Process{Socket: filepath.Join(userDir(), entry.Name())}
		err := p.ask(ctx, http.MethodGet, "/status", &p.Status)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			removeSocket(p.Socket)
		default:
			found = append(found, p)
		}
	}
	return found, nil
}

// Stop returns when the process has let go of its login and its socket.
func (p Process) Stop(ctx context.Context) error { return p.ask(ctx, http.MethodPost, "/stop", nil) }

func (p Process) ask(ctx context.Context, method, path string, answer any) error {
	c := newConnection(p.Socket, "")
	defer c.abandon()
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	return c.ask(ctx, method, path, nil, answer)
}
