package wrapper

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// A config holds the wrapper's flags, and the variables that evaluator's Env constants describe.
type config struct {
	port, maxMessage, verbosity int
	argv                        []string
	// env is the function's environment: the container's, without the wrapper's own variables.
	env []string

	podUID, token                     string
	idleTimeout                       time.Duration
	concurrency, healthPort           int
	loopbackOnly, noNetwork, prestart bool
	scratchDir, mountsDir             string
	// keptMounts lists the mounts that must not be reset. If it is nil, no mount is reset.
	keptMounts []string
	// memoryLimit is the container's, in bytes.
	memoryLimit int64
}

func parseConfig(args, environ []string, stderr io.Writer) (config, error) {
	c := config{concurrency: 1, memoryLimit: readMemoryLimit()}
	flags := flag.NewFlagSet("wrapper-server [flags] -- FUNCTION [ARG...]", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.IntVar(&c.port, "port", evaluator.Port, "port to serve on")
	flags.IntVar(&c.maxMessage, "max-request-body-size", 6<<20, "largest message of Porch's protocol, in bytes")
	flags.IntVar(&c.verbosity, "verbosity", 2, "0 logs only errors, 1 also failed calls, 2 or more every call")
	if err := flags.Parse(args); err != nil {
		return c, err
	}
	c.argv = flags.Args()
	if len(c.argv) == 0 || !slices.Contains(args[:len(args)-len(c.argv)], "--") {
		return c, errors.New(`no function to run: its argv must follow "--"`)
	}
	var errs []error
	for _, pair := range environ {
		key, value, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(key, evaluator.EnvPrefix) {
			c.env = append(c.env, pair)
		} else if err := c.set(key, value); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", key, err))
		}
	}
	if c.concurrency < 0 {
		errs = append(errs, fmt.Errorf("%s: %d is negative", evaluator.EnvConcurrency, c.concurrency))
	}
	if c.mountsDir != "" && c.concurrency != 1 {
		errs = append(errs, fmt.Errorf("%s needs %s=1, since calls would share the files",
			evaluator.EnvMountsDir, evaluator.EnvConcurrency))
	}
	c.prestart = c.prestart && c.noNetwork && c.concurrency == 1 && c.mountsDir == ""
	return c, errors.Join(errs...)
}

// isServiceLink reports whether a variable is the NAME_PORT that the kubelet sets for each Service.
// A Service named fnrunner-health would otherwise set FNRUNNER_HEALTH_PORT.
func isServiceLink(key, value string) bool {
	return strings.HasSuffix(key, "_PORT") && strings.Contains(value, "://")
}

// set applies one variable. It ignores service links and unknown variables.
func (c *config) set(key, value string) (err error) {
	if isServiceLink(key, value) {
		return nil
	}
	switch key {
	case evaluator.EnvPodUID:
		c.podUID = value
	case evaluator.EnvToken:
		c.token = value
	case evaluator.EnvIdleTimeout:
		c.idleTimeout, err = time.ParseDuration(value)
	case evaluator.EnvConcurrency:
		c.concurrency, err = strconv.Atoi(value)
	case evaluator.EnvHealthPort:
		c.healthPort, err = strconv.Atoi(value)
	case evaluator.EnvLoopbackOnly:
		c.loopbackOnly, err = strconv.ParseBool(value)
	case evaluator.EnvNoNetwork:
		c.noNetwork, err = strconv.ParseBool(value)
	case evaluator.EnvPrestart:
		c.prestart, err = strconv.ParseBool(value)
	case evaluator.EnvScratchDir:
		c.scratchDir = value
	case evaluator.EnvKeepMounts:
		err = json.Unmarshal([]byte(value), &c.keptMounts)
	case evaluator.EnvMountsDir:
		c.mountsDir = value
	}
	return err
}

func (c *config) logLevel() slog.Level {
	switch {
	case c.verbosity <= 0:
		return slog.LevelError
	case c.verbosity == 1:
		return slog.LevelWarn
	}
	return slog.LevelInfo
}
