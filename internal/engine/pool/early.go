package pool

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

const (
	// connectEarly lists a Spec's pods, and opens the tunnel to its first, while the
	// templates that shape it are still being read. BenchmarkShortcuts weighs it.
	connectEarly = true
	// earlyLife is how long such a connection waits to be wanted.
	earlyLife = 5 * time.Second
)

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
	done    chan struct{}
	pods    []*corev1.Pod
	err     error
	arrived time.Time
}

// ConnectEarly begins to list and connect to a pod that may be wanted. Nothing is sent to it until it is listed.
func (p *Pool) ConnectEarly(guess Guess) {
	router, ok := p.options.Router.(*PortForward)
	if !connectEarly || !ok {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	listing := &earlyListing{done: make(chan struct{})}
	if p.functions[guess.Hash] != nil {
		return
	}
	if _, begun := p.earlyListings.LoadOrStore(guess.Hash, listing); begun {
		return
	}
	go func() {
		defer close(listing.done)
		listing.pods, listing.err = p.list(p.life, podspec.HashSelector(guess.Hash))
		listing.arrived = time.Now()
	}()
	e := dial.Endpoint{Namespace: p.Namespace(), Pod: guess.Pod, Port: guess.Port}
	route := dial.Early(router.to(e, ""))
	router.early.Store(e, route)
	time.AfterFunc(earlyLife, func() {
		p.earlyListings.CompareAndDelete(guess.Hash, listing)
		if router.early.CompareAndDelete(e, route) {
			route.Close()
		}
	})
}

// listByHash takes the early listing, if there is a recent one.
func (p *Pool) listByHash(ctx context.Context, hash string) ([]*corev1.Pod, error) {
	if found, ok := p.earlyListings.LoadAndDelete(hash); ok {
		listing := found.(*earlyListing)
		<-listing.done
		if time.Since(listing.arrived) < recently {
			return listing.pods, listing.err
		}
	}
	return p.list(ctx, podspec.HashSelector(hash))
}
