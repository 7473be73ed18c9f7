package pool

import (
	"fmt"
	"net"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// A Router says how a pod's wrapper is reached.
type Router interface {
	// Route returns nil while the pod cannot be reached yet. The Spec is nil if the caller does not know it.
	Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route
}

// PortForward is the Router for a caller that can reach only the API server.
type PortForward struct {
	Config *rest.Config
	// Shared, if set, is used instead of the Config.
	Shared SharedTunnels
	// early holds the *earlyRoute of each dial.Endpoint; see early.go.
	early sync.Map
}

// SharedTunnels are port-forward tunnels that another process keeps open between commands.
type SharedTunnels interface {
	// Route returns a route through that process. The UID is "" if it is not known yet.
	Route(to dial.Endpoint, uid types.UID) dial.Route
	// OwnRoute returns a route that bypasses that process.
	OwnRoute(to dial.Endpoint) dial.Route
	// OwnConfig returns a config for other connections that this process makes with the same credentials.
	OwnConfig() *rest.Config
}

func (r *PortForward) ownConfig() *rest.Config {
	if r.Shared != nil {
		return r.Shared.OwnConfig()
	}
	return r.Config
}

func (r *PortForward) routeTo(e dial.Endpoint, uid types.UID) dial.Route {
	if r.Shared != nil {
		return r.Shared.Route(e, uid)
	}
	return dial.PortForward(r.Config, e)
}

// Route implements Router. A pod needs only a node, since port-forward also reaches a pod that is still Pending.
func (r *PortForward) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	if pod.Spec.NodeName == "" {
		return nil
	}
	e := dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: podspec.Port(pod)}
	// Bypass the other process for a call that cannot be retried, so that the call is not lost if that process dies.
	if r.Shared != nil && podspec.HasNetwork(pod) {
		return r.Shared.OwnRoute(e)
	}
	// Take the early connection only for a ready pod: otherwise it may lead to an earlier pod of the same name. So may a
	// shared tunnel that was opened without a UID.
	if r.Shared == nil && podstate.Diagnose(pod).Stage == podstate.Ready {
		if route, ok := r.early.LoadAndDelete(e); ok {
			return route.(dial.Route)
		}
	}
	return r.routeTo(e, pod.UID)
}

// Direct is the Router for a caller inside the cluster.
type Direct string

// The modes of Direct. Auto uses the Service if a service mesh has added a sidecar, since a mesh secures only traffic to
// Services.
const (
	ToPod     Direct = "pod"
	ToService Direct = "service"
	Auto      Direct = "auto"
)

// Route implements Router. A pod needs an IP address, and must be ready to be reached through its Service.
func (d Direct) Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route {
	if spec != nil && (d == ToService || (d == Auto && spec.HasInjectedSidecar(pod))) {
		if podstate.Diagnose(pod).Stage != podstate.Ready {
			return nil
		}
		// The resolver's search path supplies the cluster's domain.
		service := spec.Service(pod)
		return dial.Address(fmt.Sprintf("%s.%s.svc:%d", service.Name, service.Namespace, podspec.ServicePort(service, pod)))
	}
	if pod.Status.PodIP == "" {
		return nil
	}
	return dial.Address(net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(podspec.Port(pod))))
}
