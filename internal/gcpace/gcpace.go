// Package gcpace adjusts GOGC to the size of the heap.
//
// It collects a tiny heap less often than Go would, which saves time. It collects a large heap more often,
// since peak memory is what limits the input's size. Between the two it keeps Go's default.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// smallHeap is the largest heap that may double between collections. A larger heap may always grow by this much.
const smallHeap = 64 << 20

// minGrowth is how much any heap may grow between collections.
const minGrowth = 16 << 20

// defaultPercent is Go's default for GOGC.
const defaultPercent = 100

// firstPercent puts off the first collection until the heap has 32 MiB, so that most commands end without one.
const firstPercent = 800

var started sync.Once

// Start sets GOGC now and again after each collection, unless the user has set GOGC.
func Start() {
	if os.Getenv("GOGC") != "" {
		return
	}
	started.Do(func() {
		debug.SetGCPercent(firstPercent)
		adjustAfterCollection(firstPercent)
	})
}

func adjustAfterCollection(current int) {
	// Attach a cleanup to an unreachable object, so that it runs after the next collection.
	garbage := new([16]*byte)
	runtime.AddCleanup(garbage, adjust, current)
}

func adjust(current int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(samples)
	live := samples[0].Value.Uint64()
	withPointers := samples[1].Value.Uint64()
	wanted := gcPercent(live, withPointers)
	if wanted != current {
		debug.SetGCPercent(wanted) // This stops the world, so skip it if nothing changes.
	}
	adjustAfterCollection(wanted)
}

// gcPercent returns how far the heap may grow before the next collection. Only bytes that hold pointers
// make a collection slow, so large strings do not raise the result.
func gcPercent(live, withPointers uint64) int {
	if live <= smallHeap {
		return int(min(max(100*minGrowth/max(live, 1), defaultPercent), firstPercent))
	}
	growth := max(smallHeap, min(live, withPointers)/2)
	return int(max(1, 100*growth/live))
}
