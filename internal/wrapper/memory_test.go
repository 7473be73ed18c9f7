//go:build linux

package wrapper

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// serveInProcess starts a wrapper whose function is a shell, so each call's input is its script.
func serveInProcess(t *testing.T, cfg config) *grpc.ClientConn {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	cfg.argv = []string{"sh"}
	cfg.env = []string{"PATH=" + os.Getenv("PATH")}
	cfg.maxMessage = 6 << 20
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- serve(ctx, listener, io.Discard, cfg) }()
	conn, err := newClient(listener.Addr().String())
	must(t, err)
	t.Cleanup(func() {
		stop()
		must(t, conn.Close(), <-done)
	})
	return conn
}

func TestDataThatWouldNotFitFailsOnlyItsCall(t *testing.T) {
	const kib = 1 << 10
	conn := serveInProcess(t, config{concurrency: 1, memoryLimit: 2048 * kib})
	own := evaluator.Client{Conn: conn}
	for _, c := range []struct {
		name          string
		client        evaluator.Evaluator
		input, output int
		fits          bool
	}{
		{name: "large output", client: own, output: 1000 * kib, fits: true},
		{name: "large input", client: own, input: 1000 * kib, output: 1, fits: true},
		{name: "too much output", client: own, output: 1 << 40},
		{name: "too much input", client: own, input: 1100 * kib, output: 1},
		{name: "too much of both", client: own, input: 600 * kib, output: 600 * kib},
		{name: "too much for Porch's protocol", client: evaluator.Porch{Conn: conn}, output: 400 * kib},
		{name: "large output again", client: own, output: 1000 * kib, fits: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			script := fmt.Sprintf("exec head -c %d /dev/zero\n%s", c.output, strings.Repeat("#", c.input))
			out, err := c.client.Evaluate(t.Context(), evaluator.Call{Stdin: []byte(script)})
			if c.fits && (err != nil || len(out.Stdout) != c.output) {
				t.Errorf("got %d bytes, %v", len(out.Stdout), err)
			}
			const want = "the call's input and output are over the limit of 1 MiB, which is half of the pod's memory"
			if !c.fits && !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v", err)
			}
			if !c.fits && c.client == evaluator.Evaluator(own) && problem.ReasonOf(err) != problem.OutOfMemory {
				t.Errorf("got the reason %q", problem.ReasonOf(err))
			}
		})
	}
}
