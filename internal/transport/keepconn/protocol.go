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

import (
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// maxAge is how long a tunnel or a cached read is used before the API server must authorize it again.
const maxAge = 30 * time.Second

// renewAfter is when a tunnel or a cached read is renewed, so that its replacement is ready before maxAge.
const renewAfter = maxAge - 5*time.Second

// isTooOld reports whether maxAge has passed. It uses the wall clock, which keeps running while a laptop sleeps.
func isTooOld(since time.Time) bool { return time.Since(since.Round(0)) > maxAge }

// The protocol is HTTP over the socket. It has no versions, because both sides are the same build of the program.
// A request's host selects the server itself or the API server. Any other host names a tunnel.
const (
	controlHost = "control"
	apiHost     = "api"

	// keyHeader holds the key of the upstream that a request is for.
	keyHeader = "Fnrunner-Key"
	// cachedHeader allows an answer from the cache.
	cachedHeader = "Fnrunner-Cached"
	// failedHeader marks an error of the server's own, as opposed to one from the API server.
	failedHeader = "Fnrunner-Failed"

	heartbeatPeriod = 500 * time.Millisecond
)

// A credentialsRequest gives the server a user's credentials.
type credentialsRequest struct {
	Access   access
	Identity Identity
	// Namespace is where the server connects to pods ahead of time.
	Namespace string
}

// A tunnelRequest asks the server to connect to a pod.
type tunnelRequest struct {
	To  dial.Endpoint
	UID types.UID
}

// A tunnelRefusal answers a tunnelRequest. It holds the cluster's error, or is empty if the tunnel is open.
type tunnelRefusal struct {
	Text   string
	Reason problem.Reason
}

// A Status describes a server.
type Status struct {
	Identity
	PID     int
	Idle    time.Duration
	Tunnels int
}

// tunnelHost returns the :authority of the calls through a tunnel.
func tunnelHost(key string, to dial.Endpoint) string {
	return fmt.Sprintf("%s.%.8x", key, sha256.Sum256(fmt.Append(nil, to)))
}
