package wrapper

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// openCgroupFile opens the container's file of cgroup v2 or else v1. It is nil if there is neither.
func openCgroupFile(v2, v1 string) *os.File {
	file, err := os.Open("/sys/fs/cgroup/" + v2)
	if err != nil {
		file, _ = os.Open("/sys/fs/cgroup/memory/" + v1)
	}
	return file
}

// memoryEvents stays open, since it is read twice for each call.
var memoryEvents = sync.OnceValue(func() *os.File { return openCgroupFile("memory.events", "memory.oom_control") })

// memoryKills returns the count of processes killed for memory, as the kernel wrote it.
func memoryKills() string {
	var events [512]byte
	n, _ := memoryEvents().ReadAt(events[:], 0)
	for line := range bytes.Lines(events[:n]) {
		if bytes.HasPrefix(line, []byte("oom_kill ")) {
			return string(line)
		}
	}
	return ""
}

// maxInput is the most that a call can send and still be served: its input is
// held twice for a moment, and the container is killed or frozen past its limit.
var maxInput = sync.OnceValue(func() int {
	file := openCgroupFile("memory.max", "memory.limit_in_bytes")
	defer file.Close()
	var text [32]byte
	n, _ := file.ReadAt(text[:], 0)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text[:n])))
	if err != nil { // there is none
		return evaluator.MaxStream
	}
	return min(limit/2, evaluator.MaxStream)
})
