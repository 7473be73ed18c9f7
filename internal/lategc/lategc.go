// Package lategc sets the plugin's pace of garbage collection by its heap.
//
// It puts collection off while the heap is under 64 MiB, which a usual command
// never reaches. That saves a tenth of a warm eval on a nearby cluster, though
// only a twentieth or less at 30 ms (BenchmarkShortcuts). A large heap is
// collected more often than Go would, since its peak is what limits the input.
//
// It is a package so that it is initialised before the Kubernetes libraries,
// whose own start-up would set off two collections: Go takes them in the order of their paths.
package lategc

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// minGrowth is the least that the heap may grow by between collections.
	minGrowth = 64 << 20
	// minHeap is the runtime's least heap, which it multiplies by the same percentage.
	minHeap = 4 << 20
)

func init() {
	if os.Getenv("GOGC") == "" {
		setPace(0, 0)
	}
}

// setPace sets the next collection's goal. A collection costs by the bytes that
// hold pointers, so large texts do not put it off.
func setPace(live, withPointers uint64) {
	growth := max(minGrowth, min(live, withPointers)/2)
	debug.SetGCPercent(int(max(1, 100*growth/max(live, minHeap))))
	// The cleanup of garbage runs after that collection.
	runtime.AddCleanup(new([16]*byte), func(samples []metrics.Sample) {
		metrics.Read(samples)
		setPace(samples[0].Value.Uint64(), samples[1].Value.Uint64())
	}, []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/heap:bytes"}})
}
