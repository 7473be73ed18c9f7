package pool

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// This file saves a command three round trips. A pod's name depends on the pod template, which takes a round trip to
// read. Meanwhile the pool lists the pod that the function had last time, and the PortForward router opens a connection
// to it. Nothing is sent on that connection until the pod has been listed and checked like any other.

const (
	// earlyRouteLife is how long an early connection is kept if no Group asks for it.
	earlyRouteLife = 5 * time.Second
	// earlyOpenLimit bounds the attempt to open one.
	earlyOpenLimit = 15 * time.Second
)

// earlyState is a Pool's part of connecting early.
type earlyState struct {
	// listings holds an *earlyListing for each Spec's hash.
	listings sync.Map
	// expected holds the podAddress that ConnectEarly chose for each key.
	expected sync.Map
}

// A podAddress is enough to list a pod and to connect to it without its Spec.
type podAddress struct {
	hash string
	name string
	port int
}

func firstPodOf(spec *podspec.Spec) podAddress {
	return podAddress{hash: spec.Hash, name: spec.Name(0), port: spec.Port()}
}

// ConnectEarly starts to list and connect to the pod that WarmPods found for the same key, in an earlier process. If there
// was none, it takes the first pod of the Spec, which the caller builds without a template. It creates no pod.
func (p *Pool) ConnectEarly(spec *podspec.Spec, key string) {
	address, ok := p.readAddress(key)
	if !ok {
		address = firstPodOf(spec)
	}
	p.early.expected.Store(key, address)
	p.connectEarly(address)
}

// WarmPods returns a Spec's pods that are ready or starting, whatever their digests, in the order of preference. It leaves
// out pods whose image or argv has been edited. If ConnectEarly was given the key, it remembers the first pod under it.
func (p *Pool) WarmPods(ctx context.Context, spec *podspec.Spec, key string) ([]*corev1.Pod, error) {
	address := firstPodOf(spec)
	listing := p.connectEarly(address)
	select {
	case <-listing.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if listing.err != nil {
		return nil, listing.err
	}
	pods := slices.DeleteFunc(slices.Clone(listing.pods), func(pod *corev1.Pod) bool {
		return !podclient.IsLive(pod) || !podclient.IsUnedited(pod, spec)
	})
	sortByPreference(pods)
	if len(pods) > 0 {
		address.name = pods[0].Name
	}
	if expected, ok := p.early.expected.Load(key); ok && expected != address {
		p.writeAddress(key, address)
	}
	return pods, nil
}

// An earlyListing is a list of one hash's pods that several callers share. Its other fields are set when done is closed.
type earlyListing struct {
	done chan struct{}
	pods []*corev1.Pod
	err  error
}

// connectEarly starts a listing and a connection, unless a listing of the same hash is under way or recent.
func (p *Pool) connectEarly(address podAddress) *earlyListing {
	listing := &earlyListing{done: make(chan struct{})}
	if found, exists := p.early.listings.LoadOrStore(address.hash, listing); exists {
		return found.(*earlyListing)
	}
	go func() {
		forget := func() { p.early.listings.CompareAndDelete(address.hash, listing) }
		listing.pods, listing.err = p.Pods.List(p.life, podspec.HashSelector(address.hash))
		if listing.err != nil {
			forget()
		}
		close(listing.done)
		time.AfterFunc(maxInfoAge, forget)
	}()
	router, isForwarded := p.options.Router.(*PortForward)
	p.mu.Lock()
	hasGroup := p.groupOf(address.hash) != nil
	p.mu.Unlock()
	if isForwarded && !hasGroup {
		p.options.Log.V(4).Info("Connecting early to a likely pod", "pod", address.name)
		router.openEarly(dial.Endpoint{Namespace: p.Pods.Namespace, Pod: address.name, Port: address.port})
	}
	return listing
}

// listByHash lists a Spec's pods. If there is an early listing, it uses that one, once.
func (p *Pool) listByHash(ctx context.Context, hash string) ([]*corev1.Pod, error) {
	found, ok := p.early.listings.LoadAndDelete(hash)
	if !ok {
		return p.Pods.List(ctx, podspec.HashSelector(hash))
	}
	listing := found.(*earlyListing)
	<-listing.done
	pods := make([]*corev1.Pod, len(listing.pods))
	for i, pod := range listing.pods { // Copy them, since WarmPods may have returned them to another goroutine.
		pods[i] = pod.DeepCopy()
	}
	return pods, listing.err
}

// addressFile returns the file of a key, and the ID by which its content is recognised. The file's name is two hex
// digits, which bounds the cache to 256 files. Keys that share a file overwrite each other.
func (p *Pool) addressFile(key string) (file, id string) {
	id = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, p.Pods.Kube.Host, p.Pods.Namespace, key)))
	return filepath.Join(p.options.CacheDir, id[:2]), id
}

func (p *Pool) readAddress(key string) (address podAddress, ok bool) {
	if p.options.CacheDir == "" {
		return podAddress{}, false
	}
	file, id := p.addressFile(key)
	text, _ := os.ReadFile(file) // A file that cannot be read fails the scan.
	var foundID string
	_, err := fmt.Sscan(string(text), &foundID, &address.hash, &address.name, &address.port)
	isValid := len(validation.IsDNS1123Label(address.name)) == 0 && len(validation.IsValidLabelValue(address.hash)) == 0
	return address, err == nil && foundID == id && isValid
}

// writeAddress ignores errors, since the cache only saves time.
func (p *Pool) writeAddress(key string, address podAddress) {
	if dir := p.options.CacheDir; filepath.IsAbs(dir) && os.MkdirAll(dir, 0o750) == nil {
		file, id := p.addressFile(key)
		_ = os.WriteFile(file, fmt.Appendln(nil, id, address.hash, address.name, address.port), 0o600)
	}
}

// openEarly starts to open a connection, and keeps it for Route.
func (r *PortForward) openEarly(to dial.Endpoint) {
	if _, exists := r.early.Load(to); exists {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), earlyOpenLimit)
	route := &earlyRoute{Route: r.routeTo(to, ""), cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(route.done)
		route.conn, route.err = route.Route.Open(ctx)
	}()
	r.early.Store(to, route)
	time.AfterFunc(earlyRouteLife, func() {
		if r.early.CompareAndDelete(to, route) {
			route.Close()
		}
	})
}

// An earlyRoute is a Route whose first connection is being opened already. If that one fails, Open makes another.
type earlyRoute struct {
	dial.Route
	cancel context.CancelFunc
	taken  atomic.Bool
	// done is closed when conn and err are set.
	done chan struct{}
	conn net.Conn
	err  error
}

func (e *earlyRoute) Open(ctx context.Context) (net.Conn, error) {
	select {
	case <-e.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if e.err == nil && e.taken.CompareAndSwap(false, true) {
		return e.conn, nil
	}
	return e.Route.Open(ctx)
}

func (e *earlyRoute) Close() {
	e.cancel()
	<-e.done
	if e.err == nil && e.taken.CompareAndSwap(false, true) {
		_ = e.conn.Close()
	}
	e.Route.Close()
}
