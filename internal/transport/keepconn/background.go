package keepconn

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// ServeCommand is the program's hidden command that calls Serve, with the socket as its argument.
const ServeCommand = "keep-connection-server"

// startLimit is how long a new background process may take to listen.
const startLimit = 5 * time.Second

// startBackground starts a background process, which takes over the socket's path. It returns once the process listens.
func startBackground(ctx context.Context, socket string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	_ = os.Remove(socket)
	cmd := exec.Command(self, ServeCommand, socket) //nolint:noctx // it outlives this command
	cmd.Args[0] = "kubectl-fnrunner"                // Under a shim's name, the program would act as that shim.
	detach(cmd)
	if err := cmd.Start(); err != nil {
		return err
	}
	klog.FromContext(ctx).V(4).Info("Started a process to keep the connection", "pid", cmd.Process.Pid, "log", socket+logSuffix)
	if err := os.WriteFile(socket+pidSuffix, []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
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
	// IsSilent is set if the process does not answer. Its Status then holds only the PID.
	IsSilent bool
}

// List returns the background processes, and removes the sockets of those that have ended.
func List(ctx context.Context) ([]Process, error) {
	entries, err := os.ReadDir(userDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err := cmp.Or(checkPrivate(userDir()), err); err != nil {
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
		case errors.Is(err, context.DeadlineExceeded): // It is stopped or stuck, and still holds its credentials.
			p.IsSilent = true
			pid, _ := os.ReadFile(p.Socket + pidSuffix) // If this fails, Stop reports it.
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

// Stop ends the process, and returns once no command can reach it. It kills a process that does not answer.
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

const (
	// logLevel includes each request. Above it, client-go would log credentials and resources.
	logLevel   = 6
	maxLogSize = 1 << 20
)

// LogFile returns the path of the process's log. The file is removed when the process ends.
func (p Process) LogFile() string { return p.Socket + logSuffix }

// openLog returns the logger of the background process that listens on socket.
func openLog(socket string) (klog.Logger, error) {
	// Start a new file, because a stalled process that this one replaces may still have the old one open.
	_ = os.Remove(socket + logSuffix)
	file, err := os.OpenFile(socket+logSuffix, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return klog.Logger{}, err
	}
	config := textlogger.NewConfig(textlogger.Output(&boundedFile{file: file}), textlogger.Verbosity(logLevel))
	return textlogger.NewLogger(config), nil
}

// A boundedFile is a log file that drops its older half whenever it would exceed maxLogSize.
type boundedFile struct {
	mu   sync.Mutex
	file *os.File
	size int64
}

func (f *boundedFile) Write(line []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	line = line[:min(len(line), maxLogSize/2)]
	if f.size+int64(len(line)) > maxLogSize {
		if err := f.dropOlderHalf(); err != nil {
			return 0, err
		}
	}
	n, err := f.file.WriteAt(line, f.size)
	f.size += int64(n)
	return n, err
}

func (f *boundedFile) dropOlderHalf() error {
	newer := make([]byte, maxLogSize/2)
	if _, err := f.file.ReadAt(newer, f.size-int64(len(newer))); err != nil {
		return err
	}
	if _, err := f.file.WriteAt(newer, 0); err != nil {
		return err
	}
	f.size = int64(len(newer))
	return f.file.Truncate(f.size)
}
