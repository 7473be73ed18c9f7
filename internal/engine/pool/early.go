package pool

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// earlyLife is how long a connection that was made ahead of time waits to be wanted.
const earlyLife = 5 * time.Second

// A Guess is the pod that a function is likely to have.
type Guess struct {
	Hash string
	Pod  string
	Port int
}

// GuessOf returns a Spec's first pod.
func GuessOf(spec *podspec.Spec) Guess {
	return Guess{Hash: spec.Hash, Pod: spec.Name(0), Port: spec.Port()}
}

// An earlyListing has its other fields set when done is closed.
type earlyListing struct {
	done chan struct{}
	pods []*corev1.Pod
	err  error
}

// ConnectEarly begins to list and connect to a pod that may be wanted, while the templates
// that shape it are still being read. Nothing is sent to the pod until it is listed.
func (p *Pool) ConnectEarly(guess Guess) {
	_, isNew := p.listEarly(guess.Hash)
	router, isForwarded := p.options.Router.(*PortForward)
	isConnected := slices.ContainsFunc(p.allFunctions(), func(f *Function) bool {
		return f.spec != nil && f.spec.Hash == guess.Hash
	})
	if !isNew || !isForwarded || isConnected {
		return
	}
	e := dial.Endpoint{Namespace: p.Namespace(), Pod: guess.Pod, Port: guess.Port}
	if _, exists := router.early.Load(e); exists {
		return
	}
	route := dial.Early(router.to(e, ""))
	router.early.Store(e, route)
	time.AfterFunc(earlyLife, func() {
		if router.early.CompareAndDelete(e, route) {
			route.Close()
		}
	})
}

// listEarly returns the listing of a hash's pods that is under way or recent, or else begins one.
func (p *Pool) listEarly(hash string) (listing *earlyListing, isNew bool) {
	listing = &earlyListing{done: make(chan struct{})}
	if found, exists := p.earlyListings.LoadOrStore(hash, listing); exists {
		return found.(*earlyListing), false
	}
	go func() {
		listing.pods, listing.err = p.list(p.life, podspec.HashSelector(hash))
		if listing.err != nil {
			p.earlyListings.CompareAndDelete(hash, listing)
		}
		close(listing.done)
		time.AfterFunc(recently, func() { p.earlyListings.CompareAndDelete(hash, listing) })
	}()
	return listing, true
}

// LivePods returns a Spec's pods that serve or are on their way to, whatever their digests, in the order of preference.
func (p *Pool) LivePods(ctx context.Context, spec *podspec.Spec) ([]*corev1.Pod, error) {
	listing, _ := p.listEarly(spec.Hash)
	select {
	case <-listing.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	pods := slices.DeleteFunc(slices.Clone(listing.pods), func(pod *corev1.Pod) bool { return !isLive(pod) })
	sortByPreference(pods)
	return pods, listing.err
}

// listByHash uses up the early listing, if there is one.
func (p *Pool) listByHash(ctx context.Context, hash string) ([]*corev1.Pod, error) {
	found, ok := p.earlyListings.LoadAndDelete(hash)
	if !ok {
		return p.list(ctx, podspec.HashSelector(hash))
	}
	listing := found.(*earlyListing)
	<-listing.done
	pods := make([]*corev1.Pod, len(listing.pods))
	for i, pod := range listing.pods { // LivePods may have handed them out
		pods[i] = pod.DeepCopy()
	}
	return pods, listing.err
}
