// Package gcpace collects a tiny heap less often than Go would, to save time, and a large heap more
// often, since the peak of memory is what limits the input. Between them it keeps Go's own pace.
package gcpace

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// smallHeap is the most that may double between collections, and the least that a larger heap may grow by.
const smallHeap = 64 << 20

// minGrowth is what any heap may grow by.
const minGrowth = 16 << 20

// defaultPercent is Go's own pace.
const defaultPercent = 100

// firstPercent puts off the first collection until the heap has 32 MiB, so that most commands end without one.
const firstPercent = 800

var started sync.Once

// Start sets the pace now and anew after each collection, unless the user has set GOGC.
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
	// The cleanup of garbage runs after the next collection.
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
		debug.SetGCPercent(wanted) // it stops the world
	}
	adjustAfterCollection(wanted)
}

// gcPercent is how far the heap may grow before the next collection. A collection
// costs by the bytes that hold pointers, so large texts do not put it off.
func gcPercent(live, withPointers uint64) int {
	if live <= smallHeap {
		return int(min(max(100*minGrowth/max(live, 1), defaultPercent), firstPercent))
	}
	growth := max(smallHeap, min(live, withPointers)/2)
	return int(max(1, 100*growth/live))
}
