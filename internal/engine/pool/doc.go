// Package pool finds, creates and retires evaluator pods, and sends calls to them.
//
// A [Pool] serves one namespace for one process. It holds a [Group] for each pod spec and image digest.
//
// Processes never talk to each other. A pod's name is a hash of its spec and a slot number, so a process either creates
// that name or adopts the pod that has it, after checking it against a podclient.Identity. A pod exits by itself
// when it has been idle, and whoever lists a finished or broken pod deletes it. When a quota or a node has no room,
// idle pods give theirs up (room.go). Once a pod is connected, a call makes no request to the API server.
//
// A Group keeps a ledger of its pods and of the calls that wait for one (ledger.go). Every event updates the ledger.
// Then decide, a pure function of the ledger and the time, says which call goes to which pod, and which pods to list,
// connect to or create (decide.go, grow.go). group.go executes those decisions. Read ledger.go, decide.go,
// grow.go and group.go first.
//
// limit.go has the rule for how many pods a Group gets, which rests on what it has measured (measure.go, throughput.go).
// simulation_test.go runs the whole Pool against a simulated cluster.
//
// A [Router] says how a pod is reached: by port-forward from outside the cluster, or directly from inside it.
package pool
