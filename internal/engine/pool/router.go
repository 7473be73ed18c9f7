package pool

import (
	"fmt"
	"net"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// A Router finds the way to a pod.
type Router interface {
	// Route returns nil while the pod cannot be reached yet. The Spec is nil for a pod that is not ours.
	Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route
}

// PortForward is the Router for a caller that can reach only the API server.
type PortForward struct {
	Config *rest.Config
	// Shared, if set, is used in place of the Config.
	Shared SharedTunnels
	// early holds a dial.Route for each dial.Endpoint that was connected to ahead of time.
	early sync.Map
}

// SharedTunnels are held by another process.
type SharedTunnels interface {
	// Route leads through that process. The UID is "" if it is not known yet.
	Route(to dial.Endpoint, uid types.UID) dial.Route
	// OwnRoute does not.
	OwnRoute(to dial.Endpoint) dial.Route
	// OwnConfig is for other connections that this process makes with the same login.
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

// Route needs only a node: port-forward reaches a pod that is still Pending.
func (r *PortForward) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	if pod.Spec.NodeName == "" {
		return nil
	}
	e := dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: podspec.Port(pod)}
	// A call that is never run twice must not be lost with another process.
	if r.Shared != nil && podspec.HasNetwork(pod) {
		return r.Shared.OwnRoute(e)
	}
	// An early connection to a pod that was not ready may lead to its predecessor. So may a shared one that is known only by name.
	if r.Shared == nil && podstate.Diagnose(pod).Stage == podstate.Ready {
		if route, ok := r.early.LoadAndDelete(e); ok {
			return route.(dial.Route)
		}
	}
	return r.routeTo(e, pod.UID)
}

// Direct is the Router for a caller inside the cluster.
type Direct string

// The ways to a pod. Auto takes the Service when a mesh has added a sidecar,
// since a mesh knows how to secure only traffic to Services.
const (
	ToPod     Direct = "pod"
	ToService Direct = "service"
	Auto      Direct = "auto"
)

// Route needs an address, or for a Service a pod that is ready.
func (d Direct) Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route {
	if d == ToService || (d == Auto && spec.HasInjectedSidecar(pod)) {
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
