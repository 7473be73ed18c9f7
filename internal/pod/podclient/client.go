// Package podclient makes the API requests in the life of one evaluator pod.
//
// A [Client] creates a pod with or without the webhook (create.go, upload.go), watches it (watch.go) and deletes it
// (retire.go). It also asks whoever fills pods in for a tag's digest (resolve.go). An [Identity] says whether a pod
// that was found runs the right code, and a [Shortage] which pods would have to go for another to fit.
//
// The package keeps no state about pods. Package pool decides which pods there are, and which call goes where.
package podclient

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// ErrGone means that a pod was deleted or replaced before it could serve a call.
var ErrGone = errors.New("the pod went away while it was starting")

// A Client works on the evaluator pods of one namespace. It is safe for concurrent use.
type Client struct {
	Kube      *kube.Client
	Namespace string
	// Images looks up images when the webhook does not.
	Images admission.ImageResolver
	// Wrappers, if set, returns an archive of the wrapper for each architecture. If no webhook is registered, each new
	// pod then waits for an Upload, which connects with the AttachConfig.
	Wrappers     func() (map[string][]byte, error)
	AttachConfig func() *rest.Config

	// assignsUIDs is set once the cluster has refused our default uid, as OpenShift does.
	assignsUIDs atomic.Bool
	// injectedMounts are the mounts that other admission webhooks have added to our pods. The wrapper must not reset
	// them.
	injectedMounts atomic.Pointer[[]string]
}

// Get reads a pod.
func (c *Client) Get(ctx context.Context, name string) (*corev1.Pod, error) {
	return c.Kube.GetPod(ctx, c.Namespace, name)
}

// List returns the pods that match a label selector.
func (c *Client) List(ctx context.Context, selector string) ([]*corev1.Pod, error) {
	return c.Kube.ListPods(ctx, c.Namespace, selector)
}

func (c *Client) registries() admission.Registries {
	return admission.Registries{Resolver: c.Images, Core: c.Kube, Namespace: c.Namespace}
}
