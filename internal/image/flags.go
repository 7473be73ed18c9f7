package image

import (
	"errors"
	"flag"
	"net/netip"
	"os"
	"strings"
)

// ServerFlags are the flags by which the webhook and the runner reach registries.
type ServerFlags struct {
	Allowed Allowlist
	// CloudCredentials asks the caller to supply a Keychain.
	CloudCredentials bool
	CAFile           string

	options  Options
	networks []netip.Prefix
}

// Add declares the flags. Each list may be repeated, or written with commas.
func (f *ServerFlags) Add(flags *flag.FlagSet) {
	list := func(name, usage string, add func(item string) error) {
		flags.Func(name, usage, func(text string) (err error) {
			for item := range strings.SplitSeq(text, ",") {
				err = errors.Join(err, add(strings.TrimSpace(item)))
			}
			return err
		})
	}
	list(
		"allowed-images",
		"repository, or PREFIX/*, whose images may be looked up and run (default all)",
		func(item string) error {
			allowed, err := ParseAllowlist([]string{item})
			f.Allowed = append(f.Allowed, allowed...)
			return err
		},
	)
	list("registry-mirror", "FROM=TO: look up the images named FROM at TO", func(item string) error {
		mirror, err := ParseMirror(item)
		f.options.Mirrors = append(f.options.Mirrors, mirror)
		return err
	})
	list("plain-http", "registry that needs no TLS", func(item string) error {
		f.options.PlainHTTP = append(f.options.PlainHTTP, item)
		return nil
	})
	list("allow-registry-network", "loopback or link-local CIDR in which registries may be", func(item string) error {
		network, err := netip.ParsePrefix(item)
		f.networks = append(f.networks, network)
		return err
	})
	flags.StringVar(&f.CAFile, "registry-ca-file", "", "PEM certificates to trust for registries, beside the system's")
	flags.BoolVar(&f.CloudCredentials, "cloud-credentials", false,
		"use this pod's workload identity for Amazon's and Google's registries")
}

// Options returns what the flags say.
func (f *ServerFlags) Options() (options Options, err error) {
	var ca []byte
	if f.CAFile != "" {
		if ca, err = os.ReadFile(f.CAFile); err != nil {
			return options, err
		}
	}
	options = f.options
	options.Transport, err = options.GuardedTransport(ca, f.networks)
	return options, err
}
