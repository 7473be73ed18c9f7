package wrapper

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// openCgroupFile opens one of the container's memory files, by its name in cgroup v2 or else v1.
// It returns nil if there is neither. Reading a nil file returns no data.
func openCgroupFile(v2, v1 string) *os.File {
	file, err := os.Open("/sys/fs/cgroup/" + v2)
	if err != nil {
		file, _ = os.Open("/sys/fs/cgroup/memory/" + v1)
	}
	return file
}

// memoryEvents stays open, because it is read for each call.
var memoryEvents = sync.OnceValue(func() *os.File { return openCgroupFile("memory.events", "memory.oom_control") })

// oomKills returns the kernel's line that counts the container's processes that were killed for lack of memory.
func oomKills() string {
	var events [512]byte
	n, _ := memoryEvents().ReadAt(events[:], 0)
	for line := range bytes.Lines(events[:n]) {
		if bytes.HasPrefix(line, []byte("oom_kill ")) {
			return string(line)
		}
	}
	return ""
}

// readMemoryLimit returns the container's memory limit in bytes, or math.MaxInt64 if it has none.
func readMemoryLimit() int64 {
	file := openCgroupFile("memory.max", "memory.limit_in_bytes")
	defer file.Close()
	var text [32]byte
	n, _ := file.ReadAt(text[:], 0)
	limit, err := strconv.ParseInt(strings.TrimSpace(string(text[:n])), 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return limit
}

// A memoryBudget bounds the input and output that the wrapper holds for all calls together. It is half of the
// container's memory limit, so that too much data fails its call before the kernel kills the wrapper.
type memoryBudget struct {
	size int64
	used atomic.Int64
}

func newMemoryBudget(memoryLimit int64) *memoryBudget { return &memoryBudget{size: memoryLimit / 2} }

// An overBudgetError means that a call's data does not fit in the memoryBudget.
type overBudgetError struct{ size int64 }

func (e overBudgetError) Error() string {
	return fmt.Sprintf("the call's input and output are over the limit of %d MiB, which is half of the pod's memory", e.size>>20)
}

// A reservation is one call's share of the memoryBudget. It is not safe for concurrent use.
type reservation struct {
	budget *memoryBudget
	size   int64
}

// add reserves more bytes, or returns an overBudgetError.
func (r *reservation) add(size int) error {
	if r.budget.used.Add(int64(size)) > r.budget.size {
		r.budget.used.Add(-int64(size))
		return overBudgetError{size: r.budget.size}
	}
	r.size += int64(size)
	return nil
}

// isLarge reports whether the call holds enough memory to get in the way of the next call.
func (r *reservation) isLarge() bool { return r.size > r.budget.size/16 }

// release ends the reservation. Its data must be unreachable by then, so that a
// large call's memory can go back to the kernel before the next function needs it.
func (r *reservation) release() {
	if r.isLarge() {
		debug.FreeOSMemory()
	}
	r.budget.used.Add(-r.size)
	r.size = 0
}
