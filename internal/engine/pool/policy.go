package pool

import "cmp"

// Policy says how a Group's pods are used. It does not affect their spec or their names.
type Policy struct {
	// MaxPods limits how many pods the Group grows to while that raises its throughput; see ledger.limits. Zero means
	// DefaultMaxPods. Pods that were not added for load, such as requested replicas, are used regardless.
	MaxPods int
	// EagerPods is how many pods the Group grows to as soon as GrowAt calls are queued, however quick they are. That is
	// how Porch grows. For pods with unlimited concurrency, GrowAt counts the calls in the least busy pod. For both
	// fields, zero means 1.
	//
	// Set EagerPods if the calls come from independent callers. The Group then never holds a call back from an idle pod.
	EagerPods int
	GrowAt    int
	// MaxQueue limits the calls that wait for a pod. Zero means no limit.
	MaxQueue int
	// Pipelining sends a quick function's next calls to its pod while that runs the current one. This hides the
	// round-trip time of a caller outside the cluster.
	Pipelining bool
	// Disposable deletes the pods when the Pool is closed. The Spec must be salted, so that no other caller uses them.
	Disposable bool
	// SkipsAdded ignores the pods that were added for load, since those retire soon.
	SkipsAdded bool
	// SinglePod allows one pod only, and no replacement once it has answered. It is for a tag that may move and whose
	// digest is unknown, where a second pod might run other code.
	SinglePod bool
}

// DefaultMaxPods is the default Policy.MaxPods. With the default requests, that many pods need 0.4 CPU and 1 GiB.
const DefaultMaxPods = 16

func (p Policy) maxPods() int {
	if p.SinglePod {
		return 1
	}
	return cmp.Or(p.MaxPods, DefaultMaxPods)
}

func (p Policy) eagerPods() int { return min(max(p.EagerPods, 1), p.maxPods()) }
