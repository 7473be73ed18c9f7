package keepconn

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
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
	if err := os.WriteFile(pidFileOf(socket), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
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
	// IsSilent is set for one that does not answer, of which only the PID is known.
	IsSilent bool
}

// List returns the background processes, and removes the sockets of those that have ended.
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
		case errors.Is(err, context.DeadlineExceeded): // it is stopped or stuck, and still holds its login
			p.IsSilent = true
			pid, _ := os.ReadFile(pidFileOf(p.Socket)) // Stop reports an id that is not known
			p.PID, _ = strconv.Atoi(string(pid))
			found = append(found, p)
		case err != nil:
			removeSocket(p.Socket)
		default:
			found = append(found, p)
		}
	}
	return found, nil
}

// Stop returns when the process has let go of its login and its socket.
func (p Process) Stop(ctx context.Context) error {
	if !p.IsSilent {
		return p.ask(ctx, http.MethodPost, "/stop", nil)
	}
	if p.PID <= 0 {
		return errors.New("it does not answer")
	}
	process, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	defer removeSocket(p.Socket)
	return process.Kill()
}

func (p Process) ask(ctx context.Context, method, path string, answer any) error {
	c := newConnection(p.Socket, "")
	defer c.abandon()
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	return c.ask(ctx, method, path, nil, answer)
}
