// Package keepconn shares one login and one set of connections among commands, as ssh's ControlMaster does.
//
// A Server listens on a private Unix socket, in a background process or inside
// `shim`. It is a proxy, and decides nothing: it passes requests on to the API
// server, and gRPC calls on through port-forward tunnels that it keeps open. It
// answers a command's first read of a template, or listing of pods, from memory,
// for as long as a watch reports no change.
//
// A Client is a command's side. It runs the credential plugin, since only it has
// the terminal. When the Server fails it, it connects by itself with the same login.
package keepconn

import "time"

// MaxAge is how long a tunnel or a cached read is used before the API server must authorize it again.
const MaxAge = 30 * time.Second

// renewAfter leaves time to replace one before it is too old.
const renewAfter = MaxAge - 5*time.Second

// isTooOld goes by the wall clock, which also runs while a laptop sleeps.
func isTooOld(since time.Time) bool { return time.Since(since.Round(0)) > MaxAge }
