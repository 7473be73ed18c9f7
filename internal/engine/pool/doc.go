// Package pool finds, creates and retires evaluator pods, and gives calls to them.
//
// A pod's name is its identity, so creating or adopting that name is all the
// coordination between callers. A pod retires itself when idle, and whoever meets a
// finished or broken one deletes it. Only pods that were added for load are retired to make room.
// Once a pod is connected, a call makes no request to the API server.
//
// A Group keeps a ledger: one record for each pod, each in one state, and the
// calls that wait. Whatever happens is noted in the ledger, and then decide, a
// pure function of the ledger and the time, says what to do next. Read ledger.go,
// decide.go and grow.go first; function.go carries the decisions out.
package pool
