package cli

import (
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/features"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// These are the levels of -v. Each includes those below it.
const (
	levelSteps     = 1
	levelDecisions = 4
	// levelRequests is the highest. Above it, client-go would log headers and bodies, which hold credentials and resources.
	levelRequests = 6
)

// A verbosity is the value of -v. It also writes the log to the console, from levelDecisions up.
type verbosity struct {
	level   atomic.Int64
	config  *textlogger.Config
	console *Console
}

func newVerbosity(console *Console) *verbosity {
	v := &verbosity{console: console}
	v.config = textlogger.NewConfig(textlogger.Output(v))
	return v
}

func (v *verbosity) add(flags *pflag.FlagSet) {
	const usage = "Print more: a bare -v adds each step's pod and digest and where the time went, " +
		"-v=4 each decision about pods and images, and -v=6 each request (`LEVEL`; write it with the =)"
	flags.VarPF(v, "verbose", "v", usage).NoOptDefVal = strconv.Itoa(levelSteps)
}

func (v *verbosity) isAtLeast(level int64) bool { return v.level.Load() >= level }

// Write discards the log below levelDecisions, because client-go logs errors that it also returns.
func (v *verbosity) Write(line []byte) (int, error) {
	if !v.isAtLeast(levelDecisions) {
		return len(line), nil
	}
	return v.console.Write(line)
}

func (*verbosity) Type() string { return "LEVEL" }

func (v *verbosity) String() string { return strconv.FormatInt(v.level.Load(), 10) }

// Set takes a level, or true or false as any switch does.
func (v *verbosity) Set(text string) error {
	switch text {
	case "true":
		text = "1"
	case "false":
		text = "0"
	}
	level, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return errors.New("it must be a level, such as 4 or 6")
	}
	// Make client-go log its feature gates now, which it does once, while the log is still discarded.
	features.FeatureGates().Enabled(features.WatchListClient)
	v.level.Store(min(int64(level), levelRequests))
	return v.config.Verbosity().Set(v.String())
}

// IsVerbose reports whether -v was given, at any level.
func (c *Console) IsVerbose() bool { return c.verbosity.isAtLeast(levelSteps) }

// Logger returns the command's logger. It follows -v, even if that is parsed later.
func (c *Console) Logger() klog.Logger { return textlogger.NewLogger(c.verbosity.config) }

// A requestLogger logs each request to the API server and its response, without headers or bodies.
// It logs the request before it is sent, so that the log shows a request that hangs.
type requestLogger struct {
	next http.RoundTripper
	log  klog.Logger
}

func (r requestLogger) RoundTrip(req *http.Request) (*http.Response, error) {
	log := r.log.V(levelRequests).WithValues("verb", req.Method, "path", req.URL.RequestURI())
	log.Info("Sending a request to the API server")
	begun := time.Now()
	resp, err := r.next.RoundTrip(req)
	if err != nil {
		log.Info("The request failed", "milliseconds", time.Since(begun).Milliseconds(), "err", err)
		return nil, err
	}
	log.Info("The API server answered", "milliseconds", time.Since(begun).Milliseconds(), "status", resp.StatusCode)
	return resp, nil
}

// WrappedRoundTripper lets client-go find the TLS settings and the connections below this wrapper.
func (r requestLogger) WrappedRoundTripper() http.RoundTripper { return r.next }

// NormalizeFlagName accepts kubectl's --v=N for --verbose=N.
func NormalizeFlagName(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	if name == "v" {
		return "verbose"
	}
	return pflag.NormalizedName(name)
}
