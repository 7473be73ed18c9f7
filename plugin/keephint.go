package plugin

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const (
	// slowConnecting is a login and a first request that are worth a hint, which comes once in each hintPeriod.
	slowConnecting = 200 * time.Millisecond
	hintPeriod     = 7 * 24 * time.Hour
)

// A firstRequestTimer notes how long the first request took, which includes connecting.
type firstRequestTimer struct {
	http.RoundTripper
	once sync.Once
	note func(time.Duration)
}

func (t *firstRequestTimer) RoundTrip(req *http.Request) (*http.Response, error) {
	begun := time.Now()
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil {
		t.once.Do(func() { t.note(time.Since(begun)) })
	}
	return resp, err
}

// suggestKeeping follows a command that succeeded.
func (s *session) suggestKeeping() {
	took := time.Duration(s.connecting.Load())
	if took < slowConnecting || s.pool == nil || s.keep.isSet || s.kept != nil || s.connectsDirectly {
		return
	}
	if s.console.width == 0 || s.console.quiet {
		return
	}
	// Where the last hint cannot be recorded, there is none.
	mark := filepath.Join(s.cacheDir(), "keep-connection-hint")
	if last, err := os.Stat(mark); (err == nil && time.Since(last.ModTime()) < hintPeriod) || !filepath.IsAbs(mark) {
		return
	}
	if os.MkdirAll(filepath.Dir(mark), 0o750) != nil || os.WriteFile(mark, []byte(time.Now().String()), 0o600) != nil {
		return
	}
	s.console.notice(fmt.Sprintf("Hint: connecting to the cluster took %s. With --keep-connection 30m, "+
		"or FNRUNNER_KEEP_CONNECTION=30m, later commands reuse the connection.", took.Round(10*time.Millisecond)))
}
