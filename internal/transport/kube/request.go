package kube

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// ConnectLimit is the timeout of a TCP connection to the API server. client-go's 30 seconds would look like a hang.
const ConnectLimit = 8 * time.Second

// RequestLimit is the timeout of one request. It is longer than the webhook's, so that the webhook's error arrives.
const RequestLimit = 20 * time.Second

const (
	// retryWindow is how long a transient error is retried.
	retryWindow = 2 * time.Second
	// outageWindow is how long an unreachable API server is retried if it has answered before.
	// If it never has, its address may be wrong, so the shorter firstContactWindow applies.
	outageWindow       = 20 * time.Second
	firstContactWindow = 5 * time.Second
	// webhookWindow allows three attempts when the webhook times out. If one of its replicas
	// is on a dead node, only some requests go to that replica.
	webhookWindow = 25 * time.Second
	maxRetryDelay = time.Second
)

// Request calls the API server, retries transient errors, and explains the last error.
func Request[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	return retry(ctx, call, transientWindow)
}

func transientWindow(err error) time.Duration {
	if isTransient(err) {
		return retryWindow
	}
	return 0
}

// RetryThroughOutage is like Request, but gets credentials first, and also retries while the API server is briefly unreachable.
func RetryThroughOutage[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (result T, err error) {
	// The API server may refuse a credential before it expires. The second attempt then gets a new one.
	for range 2 {
		if c.Authenticate != nil {
			if err := c.Authenticate(ctx); err != nil {
				return result, err
			}
		}
		if result, err = retry(ctx, call, c.window); !apierrors.IsUnauthorized(err) {
			break
		}
	}
	if err == nil {
		c.reached.Store(true)
	}
	return result, err
}

// window returns how long after the first attempt an error is still retried.
func (c *Client) window(err error) time.Duration {
	if reasonOf(err) == problem.WebhookUnreachable {
		return webhookWindow
	}
	if !isOutage(err) {
		c.reached.Store(true)
		return transientWindow(err)
	}
	if c.OnOutage != nil {
		c.OnOutage(err)
	}
	if c.reached.Load() {
		return outageWindow
	}
	return firstContactWindow
}

// retry repeats a call until it succeeds, or until the time since the first attempt exceeds the error's window.
func retry[T any](ctx context.Context, call func(context.Context) (T, error), window func(error) time.Duration) (T, error) {
	var result T
	var err error
	begun := time.Now()
	delays := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: maxRetryDelay, Steps: math.MaxInt}
	// Ignore the wait's error, and return the call's, which names the cause.
	_ = delays.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, RequestLimit)
		defer cancel()
		result, err = call(ctx)
		return err == nil || time.Since(begun) >= window(err), nil
	})
	return result, Explain(err)
}
