package pool

import (
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/podstate"
)

// A Router finds the way to a pod.
type Router interface {
	// Route returns nil while the pod cannot be reached yet. The Spec is nil for a pod that is not ours.
	Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route
}

// PortForward is the Router for a caller that can reach only the API server.
type PortForward struct {
	Config *rest.Config
	Client corev1client.CoreV1Interface
	// early holds a dial.Route for each endpoint that was connected to ahead of time.
	early sync.Map
}

type endpoint struct {
	namespace string
	pod       string
	port      int
}

func endpointOf(pod *corev1.Pod) endpoint {
	return endpoint{namespace: pod.Namespace, pod: pod.Name, port: podspec.Port(pod)}
}

func (r *PortForward) to(e endpoint) dial.Route {
	request := r.Client.RESTClient().Post().Namespace(e.namespace).Resource("pods").Name(e.pod)
	return dial.PortForward(r.Config, request.SubResource("portforward").URL(), e.port)
}

// Route needs only a node: port-forward reaches a pod that is still Pending.
func (r *PortForward) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	if pod.Spec.NodeName == "" {
		return nil
	}
	// An early connection to a pod that was not ready may lead to its predecessor.
	if podstate.Diagnose(pod).Stage == podstate.Ready {
		if route, ok := r.early.LoadAndDelete(endpointOf(pod)); ok {
			return route.(dial.Route)
		}
	}
	return r.to(endpointOf(pod))
}

const (
	// connectEarly opens the tunnel to a Spec's first pod while its existence is still being asked
	// about. That saves over a third of a warm eval at 30 ms (BenchmarkShortcuts).
	connectEarly = true
	// earlyLife is how long such a connection waits to be wanted.
	earlyLife = 5 * time.Second
)

// ConnectEarly begins to connect to the pod that a Spec is likely to have. Nothing is sent to it until it is listed.
func (p *Pool) ConnectEarly(spec *podspec.Spec) {
	p.mu.Lock()
	known := p.functions[spec.Hash] != nil
	p.mu.Unlock()
	if !known {
		p.ConnectEarlyTo(spec.Name(0), spec.Port())
	}
}

// ConnectEarlyTo is ConnectEarly for a pod that is known by its name.
func (p *Pool) ConnectEarlyTo(pod string, port int) {
	router, ok := p.options.Router.(*PortForward)
	if !connectEarly || !ok {
		return
	}
	e := endpoint{namespace: p.Namespace(), pod: pod, port: port}
	if _, begun := router.early.Load(e); begun {
		return
	}
	route := dial.Early(router.to(e))
	router.early.Store(e, route)
	time.AfterFunc(earlyLife, func() {
		if router.early.CompareAndDelete(e, route) {
			route.Close()
		}
	})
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
