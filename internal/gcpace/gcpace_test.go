package gcpace

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

const mib = 1 << 20

func TestGCPercent(t *testing.T) {
	tests := []struct {
		name         string
		live         uint64
		withPointers uint64
		want         int
	}{
		{name: "an empty heap", want: 800},
		{name: "a tiny heap", live: 4 * mib, want: 400},
		{name: "a small heap", live: 64 * mib, withPointers: 64 * mib, want: 100},
		{name: "a heap just past that", live: 80 * mib, withPointers: 80 * mib, want: 80},
		{name: "many resources", live: 400 * mib, withPointers: 400 * mib, want: 50},
		{name: "a large text", live: 256 * mib, withPointers: mib, want: 25},
		{name: "a huge text", live: 10000 * mib, withPointers: mib, want: 1},
	}
	for _, test := range tests {
		if got := gcPercent(test.live, test.withPointers); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestPaceFollowsTheHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	Start()
	text := make([]byte, 4*smallHeap)
	collectUntil(t, func(percent uint64) bool { return percent <= 25 })
	runtime.KeepAlive(text)
	collectUntil(t, func(percent uint64) bool { return percent >= 100 })
}

func collectUntil(t *testing.T, reached func(percent uint64) bool) {
	t.Helper()
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	for range 1000 {
		runtime.GC()
		metrics.Read(sample)
		if reached(sample[0].Value.Uint64()) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Fatalf("GOGC stays at %d", sample[0].Value.Uint64())
}
