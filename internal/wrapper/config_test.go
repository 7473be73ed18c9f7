package wrapper

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

func TestParseConfig(t *testing.T) {
	for name, c := range map[string]struct {
		env  string
		want config
		err  string
	}{
		"the function sees only its own variables": {
			env:  "A=b FNRUNNER_TOKEN=t FNRUNNER_UNKNOWN=x FNRUNNER_HEALTH_PORT=tcp://10.0.0.1:80",
			want: config{concurrency: 1, env: []string{"A=b"}, token: "t"},
		},
		"a pool's pod": {
			env: `FNRUNNER_NO_NETWORK=true FNRUNNER_PRESTART=true FNRUNNER_KEEP_MOUNTS=[] FNRUNNER_HEALTH_PORT=1 FNRUNNER_IDLE_TIMEOUT=1m`,
			want: config{
				concurrency: 1, noNetwork: true, prestart: true, keptMounts: []string{}, healthPort: 1, idleTimeout: time.Minute,
			},
		},
		"no prestart with the network": {env: "FNRUNNER_PRESTART=true", want: config{concurrency: 1}},
		"no prestart with concurrency": {
			env:  "FNRUNNER_PRESTART=true FNRUNNER_NO_NETWORK=true FNRUNNER_CONCURRENCY=2",
			want: config{concurrency: 2, noNetwork: true},
		},
		"no prestart with uploads": {
			env:  "FNRUNNER_PRESTART=true FNRUNNER_NO_NETWORK=true FNRUNNER_MOUNTS_DIR=/m",
			want: config{concurrency: 1, noNetwork: true, mountsDir: "/m"},
		},
		"a bad value":            {env: "FNRUNNER_NO_NETWORK=yes", err: `FNRUNNER_NO_NETWORK: strconv.ParseBool: parsing "yes": invalid syntax`},
		"a negative concurrency": {env: "FNRUNNER_CONCURRENCY=-1", err: "FNRUNNER_CONCURRENCY: -1 is negative"},
		"shared uploads": {
			env: "FNRUNNER_CONCURRENCY=0 FNRUNNER_MOUNTS_DIR=/m",
			err: "FNRUNNER_MOUNTS_DIR needs FNRUNNER_CONCURRENCY=1, since calls would share the files",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := parseConfig([]string{"--port=1", "--", "fn", "-v"}, strings.Fields(c.env), io.Discard)
			if err != nil || c.err != "" {
				if fmt.Sprint(err) != c.err {
					t.Errorf("got %v, want %q", err, c.err)
				}
				return
			}
			want := c.want
			want.port = 1
			want.maxMessage = 6 << 20
			want.verbosity = 2
			want.argv = []string{"fn", "-v"}
			want.memoryLimit = readMemoryLimit()
			if diff := cmp.Diff(want, got, cmp.AllowUnexported(config{})); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestWhoMayCall(t *testing.T) {
	const portForward, mesh, otherPod = "127.0.0.1", "127.0.0.6", "10.0.0.2"
	withEnv := &pb.Begin{Env: []string{"A=b"}}
	for name, c := range map[string]struct {
		config    config
		from      string
		method    string
		begin     *pb.Begin
		isAllowed bool
	}{
		"a closed pod, by port-forward":  {config: config{loopbackOnly: true}, from: portForward, begin: withEnv, isAllowed: true},
		"a closed pod, by IPv6 loopback": {config: config{loopbackOnly: true}, from: "::1", isAllowed: true},
		"a closed pod, through a mesh":   {config: config{loopbackOnly: true}, from: mesh},
		"a closed pod's health": {
			config: config{loopbackOnly: true}, from: otherPod, method: "/grpc.health.v1.Health/Check", isAllowed: true,
		},
		"an open pod":                 {from: otherPod, isAllowed: true},
		"an open pod, with variables": {from: otherPod, begin: withEnv},
		"no token":                    {config: config{token: "t"}, from: otherPod},
		"a wrong token":               {config: config{token: "t"}, from: otherPod, begin: &pb.Begin{Token: "u"}},
		"the token":                   {config: config{token: "t"}, from: otherPod, begin: &pb.Begin{Token: "t"}, isAllowed: true},
		"no token, by port-forward":   {config: config{token: "t"}, from: portForward, isAllowed: true},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(c.from)}})
			_, err := c.config.admitCaller(ctx, &tap.Info{FullMethodName: c.method})
			if err == nil {
				err = c.config.authorize(ctx, c.begin)
			}
			if (err == nil) != c.isAllowed {
				t.Errorf("got %v", err)
			}
		})
	}
}
