package kube

import (
	"context"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// ConnectLimit is far below client-go's 30 seconds, which a user takes for a hang.
const ConnectLimit = 8 * time.Second

// RequestLimit outlasts the webhook's time-out, so that its answer is heard.
const RequestLimit = 20 * time.Second

const (
	// retryWindow is how long a transient error is waited out.
	retryWindow = 2 * time.Second
	// outageWindow is how long an API server that has answered before is waited for.
	// For one that never has, the address may be wrong, and so it is firstContactWindow.
	outageWindow       = 20 * time.Second
	firstContactWindow = 5 * time.Second
	maxRetryDelay      = time.Second
)

// Request makes a call to the API server, again if its error may pass, and explains the last one.
func Request[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	return retry(ctx, call, func(err error) time.Duration {
		if isTransient(err) {
			return retryWindow
		}
		return 0
	})
}

// A Client is the way to the API server for work that should outlast a short outage.
type Client struct {
	corev1client.CoreV1Interface
	// OnOutage, if set, hears of each try that finds the server gone.
	OnOutage func(error)
	// Login, if set, runs before a request's time begins to count.
	Login Login

	reached atomic.Bool
}

// PreferProtobuf is for typed clients, which decode it faster than JSON.
func PreferProtobuf(config *rest.Config) {
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
}

// Persist is Request, and also waits for a link or an API server that is gone for a few seconds.
func Persist[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (T, error) {
	result, err := persistOnce(ctx, c, call)
	// A credential may be refused before its time is up, and the login then gets another.
	if apierrors.IsUnauthorized(err) && c.Login != nil {
		return persistOnce(ctx, c, call)
	}
	return result, err
}

func persistOnce[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (T, error) {
	if c.Login != nil {
		if err := c.Login(ctx); err != nil {
			var none T
			return none, err
		}
	}
	result, err := retry(ctx, call, c.window)
	if err != nil {
		return result, err
	}
	c.reached.Store(true)
	return result, nil
}

func (c *Client) window(err error) time.Duration {
	if !isOutage(err) {
		c.reached.Store(true)
		if isTransient(err) {
			return retryWindow
		}
		return 0
	}
	if c.OnOutage != nil {
		c.OnOutage(err)
	}
	if c.reached.Load() {
		return outageWindow
	}
	return firstContactWindow
}

// retry calls until an error comes later than its window allows.
func retry[T any](
	ctx context.Context, call func(context.Context) (T, error), window func(error) time.Duration,
) (T, error) {
	begun := time.Now()
	for delay := 100 * time.Millisecond; ; delay = min(2*delay, maxRetryDelay) {
		limited, cancel := context.WithTimeout(ctx, RequestLimit)
		result, err := call(limited)
		cancel()
		if err == nil || ctx.Err() != nil || time.Since(begun) >= window(err) {
			return result, Explain(err)
		}
		select {
		case <-ctx.Done():
			return result, Explain(err)
		case <-time.After(delay):
		}
	}
}

const (
	hedgeAfter = 1500 * time.Millisecond
	maxHedges  = 4
)

// Hedge makes a call again beside a slow one, and returns the first answer. While a webhook's replica
// is on a dead node, the API server waits for it on some requests and not on others. The call must be safe to repeat.
func Hedge[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	type answer struct {
		value T
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answers := make(chan answer, maxHedges+1)
	for hedges := 0; ; hedges++ {
		go func() {
			value, err := call(ctx)
			answers <- answer{value: value, err: err}
		}()
		var again <-chan time.Time
		if hedges < maxHedges {
			again = time.After(hedgeAfter)
		}
		select {
		case a := <-answers:
			return a.value, a.err
		case <-again:
		}
	}
}
