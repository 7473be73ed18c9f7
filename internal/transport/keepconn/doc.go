// Package keepconn shares one set of credentials and connections among commands, as ssh's ControlMaster does.
//
// The server listens on a private Unix socket, in a background process (Serve) or inside the shim command (Share).
// It is a proxy that makes no decisions about pods. For each user of a cluster it holds an upstream, which forwards
// requests to the API server, and forwards gRPC calls through port-forward tunnels that stay open. It may answer a
// command's first read of a template or a pod list from a cache, which a watch invalidates.
//
// A Client is a command's side, and Join returns one. The Client runs the credential plugin, because only the command
// has the terminal, and hands the credential to the server. If the server fails, the Client connects directly.
package keepconn

import "time"

// maxAge is how long a tunnel or a cached read is used before the API server must authorize it again.
const maxAge = 30 * time.Second

// renewAfter is when a tunnel or a cached read is renewed, so that its replacement is ready before maxAge.
const renewAfter = maxAge - 5*time.Second

// isTooOld reports whether maxAge has passed. It uses the wall clock, which keeps running while a laptop sleeps.
func isTooOld(since time.Time) bool { return time.Since(since.Round(0)) > maxAge }
