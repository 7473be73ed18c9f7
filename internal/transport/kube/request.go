package kube

import (
	"context"
	"math"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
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
	// webhookWindow allows three tries. While a replica of the webhook is on a dead node,
	// the API server waits for that one on some requests and not on others.
	webhookWindow = 25 * time.Second
	maxRetryDelay = time.Second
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

// RetryThroughOutage is Request, and also waits for a link or an API server that is gone for a few seconds.
func RetryThroughOutage[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (T, error) {
	result, err := logInAndRetry(ctx, c, call)
	// A credential may be refused before its time is up, and the login then gets another.
	if apierrors.IsUnauthorized(err) && c.Login != nil {
		return logInAndRetry(ctx, c, call)
	}
	return result, err
}

func logInAndRetry[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (T, error) {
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
	if reasonOf(err) == problem.WebhookUnreachable {
		return webhookWindow
	}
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
func retry[T any](ctx context.Context, call func(context.Context) (T, error), window func(error) time.Duration) (T, error) {
	var result T
	var err error
	begun := time.Now()
	delays := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: maxRetryDelay, Steps: math.MaxInt}
	// The call's own error says more than that of the wait.
	_ = delays.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, RequestLimit)
		defer cancel()
		result, err = call(ctx)
		return err == nil || time.Since(begun) >= window(err), nil
	})
	return result, Explain(err)
}
