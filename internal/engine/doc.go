// Package engine leads from a function's name to a call.
//
// An Engine serves one command. It reads the templates once, and resolves each image once, to a
// digest. Every call is then answered by a pod that runs that digest and the same argv, whoever
// made or replaced the pod, or the call fails. That rule is in identity.go.
//
// On its way down a name becomes a Target (names.go), a Plan (plan.go) and a binding (binding.go),
// whose calls go to a pool.Function. A Remote sends them to a runner instead.
package engine
