package cli

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// A keepFlag is --keep-connection. A command without it never uses a kept connection,
// because that may hold the credentials of another user.
type keepFlag struct {
	duration time.Duration
	isSet    bool
}

func (f *keepFlag) add(flags *pflag.FlagSet) {
	flags.Var(f, "keep-connection", "Keep the credentials and the connections in a background process for later commands, "+
		"until it has been idle for `DURATION`; 0 uses none")
}

func (f *keepFlag) Type() string { return "duration" }

func (f *keepFlag) String() string {
	if !f.isSet {
		return ""
	}
	return f.duration.String()
}

func (f *keepFlag) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return fmt.Errorf("%q must be a time such as 10m or 8h, or 0", text)
	}
	f.duration = duration
	f.isSet = true
	return nil
}

// joinKeptConnection connects to the background process, and starts it if needed.
// It returns nil if the command must connect to the API server directly.
func (c *Connection) joinKeptConnection(ctx context.Context, config *rest.Config, namespace string) *keepconn.Client {
	if c.IsDirect {
		return nil
	}
	client, err := keepconn.Join(ctx, keepconn.Options{
		Config:    config,
		Identity:  c.Identity(),
		Namespace: namespace,
		Keep:      c.keep.duration,
	})
	if err != nil && c.keep.duration > 0 && ctx.Err() == nil {
		c.console.Warn("the connection is not kept: " + err.Error())
	}
	return client
}

// Identity returns the kubeconfig, context and version that identify this command's kept connection.
func (c *Connection) Identity() keepconn.Identity {
	loader := c.Flags.ToRawKubeConfigLoader()
	files := loader.ConfigAccess().GetLoadingPrecedence()
	for i := range files {
		files[i], _ = filepath.Abs(files[i])
	}
	identity := keepconn.Identity{
		Kubeconfig: strings.Join(files, string(filepath.ListSeparator)),
		Context:    *c.Flags.Context,
		Version:    version.Version,
	}
	if raw, err := loader.RawConfig(); err == nil && identity.Context == "" {
		identity.Context = raw.CurrentContext
	}
	return identity
}
