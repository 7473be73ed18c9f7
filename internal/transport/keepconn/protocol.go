package keepconn

import (
	"crypto/sha256"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// Both sides are one build of the program, so the protocol has no versions.
// A request's host says what it is for: the Server, the API server, or else a tunnel.
const (
	controlHost = "control"
	apiHost     = "api"

	// keyHeader names the login that a request is made with.
	keyHeader = "Fnrunner-Key"
	// cachedHeader allows an answer from memory.
	cachedHeader = "Fnrunner-Cached"
	// failedHeader marks an answer that is the Server's own failure.
	failedHeader = "Fnrunner-Failed"

	heartbeatPeriod = 500 * time.Millisecond
)

// A loginRequest gives the Server a login.
type loginRequest struct {
	Access   access
	Identity Identity
	// Namespace is where the Server connects to pods ahead of time.
	Namespace string
}

// A tunnelRequest asks the Server to connect to a pod.
type tunnelRequest struct {
	To  dial.Endpoint
	UID types.UID
}

// A tunnelRefusal is the cluster's error, and is empty if the tunnel is open.
type tunnelRefusal struct {
	Text   string
	Reason problem.Reason
}

// Status is what a Server says about itself.
type Status struct {
	Identity
	PID     int
	Idle    time.Duration
	Tunnels int
}

// tunnelHost is the :authority of the calls through a tunnel.
func tunnelHost(key string, to dial.Endpoint) string {
	return fmt.Sprintf("%s.%.8x", key, sha256.Sum256(fmt.Append(nil, to)))
}
