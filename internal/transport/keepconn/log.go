package keepconn

import (
	"os"
	"sync"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

const (
	// logLevel includes each request. Above it, client-go would log credentials and resources.
	logLevel   = 6
	maxLogSize = 1 << 20
)

// LogFile returns the path of the process's log. The file is removed when the process ends.
func (p Process) LogFile() string { return logFileOf(p.Socket) }

// openLog returns the logger of the background process that listens on socket.
func openLog(socket string) (klog.Logger, error) {
	// Start a new file, because a stalled process that this one replaces may still have the old one open.
	_ = os.Remove(logFileOf(socket))
	file, err := os.OpenFile(logFileOf(socket), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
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
