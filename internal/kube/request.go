package kube

import (
	"context"
	"sync/atomic"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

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

	reached atomic.Bool
}

// Persist is Request, and also waits for a link or an API server that is gone for a few seconds.
func Persist[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (T, error) {
	result, err := retry(ctx, call, c.window)
	if err == nil {
		c.reached.Store(true)
	}
	return result, err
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
