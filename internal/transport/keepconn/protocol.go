package keepconn

import (
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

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
