package steps

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// runnerFlags send calls to a runner instead of to the plugin's own pods.
type runnerFlags struct{ address, ca, cert, key string }

func (f *runnerFlags) add(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&f.address, "runner", "", "Send functions to the runner at `HOST:PORT`; no cluster access is needed")
	flags.StringVar(&f.ca, "runner-ca-file", "", "Use TLS to the runner, and trust the certificates in `FILE`")
	flags.StringVar(&f.cert, "runner-cert-file", "", "Authenticate to the runner with the client certificate in `FILE`")
	flags.StringVar(&f.key, "runner-key-file", "", "The `FILE` with that certificate's key")
	cli.MarkPaths(flags, "runner-ca-file", "runner-cert-file", "runner-key-file")
	cli.AddSettings(cmd.Flags(), flags)
}

// security returns the credentials for the runner's connection. It uses TLS only if a certificate or key file is given.
func (f *runnerFlags) security() (credentials.TransportCredentials, error) {
	if f.address == "" || (f.ca == "" && f.cert == "" && f.key == "") {
		return insecure.NewCredentials(), nil
	}
	config := new(tls.Config)
	if f.ca != "" {
		text, err := cli.ReadSmallFile(f.ca)
		if err != nil {
			return nil, cli.FlagError("runner-ca-file", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--runner-ca-file: there is no PEM certificate in %s", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		cert, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, fmt.Errorf("--runner-cert-file, --runner-key-file: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return credentials.NewTLS(config), nil
}
