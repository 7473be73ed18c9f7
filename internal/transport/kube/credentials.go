package kube

import (
	"context"
	"fmt"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Login gets credentials ready, for as long as that takes. It returns at once while they are valid.
type Login func(ctx context.Context) error

// newLogin runs the config's exec credential plugin, if it has one. client-go would run
// it inside the first request, whose time limit a login in a browser outlasts.
func newLogin(config *rest.Config) Login {
	if config.ExecProvider == nil {
		return func(context.Context) error { return nil }
	}
	run := func(ctx context.Context) error {
		// Every transport of a config shares the plugin's answer.
		transport, err := rest.HTTPWrappersForConfig(config, nowhere{})
		if err != nil {
			return err
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://login.invalid", nil)
		if err != nil {
			return err
		}
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return problem.Errorf(problem.LoginFailed, "the login with %s failed: %w", config.ExecProvider.Command, err)
		}
		return resp.Body.Close()
	}
	return func(ctx context.Context) error {
		done := make(chan error, 1)
		go func() { done <- run(ctx) }() // the plugin heeds no context
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return fmt.Errorf("the login with %s has not ended: %w", config.ExecProvider.Command, context.Cause(ctx))
		}
	}
}

// nowhere answers a request without sending it.
type nowhere struct{}

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}
