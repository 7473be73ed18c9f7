package cli

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// RegistryFlags say how the plugin, or the webhook, reaches registries.
type RegistryFlags struct {
	mirrors   []string
	PlainHTTP []string
	caFile    string
	// CA is that file's content, once Options has read it.
	CA []byte
}

// Add declares the flags.
func (f *RegistryFlags) Add(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.mirrors, "registry-mirror", nil,
		"Look up the images named FROM at TO (`FROM=TO`; http://TO needs no TLS)")
	flags.StringSliceVar(&f.PlainHTTP, "plain-http", nil, "A registry (`HOST[:PORT]`) that needs no TLS")
	flags.StringVar(&f.caFile, "registry-ca-file", "", "Trust the certificates in `FILE` for registries, beside the system's")
}

// Options reports every bad flag at once.
func (f *RegistryFlags) Options() (image.Options, error) {
	options := image.Options{PlainHTTP: f.PlainHTTP}
	errs := []error{FlagError("registry-ca-file", f.trustCA(&options))}
	for _, text := range f.mirrors {
		mirror, err := image.ParseMirror(text)
		errs = append(errs, FlagError("registry-mirror", err))
		options.Mirrors = append(options.Mirrors, mirror)
	}
	return options, errors.Join(errs...)
}

func (f *RegistryFlags) trustCA(options *image.Options) (err error) {
	if f.caFile == "" {
		return nil
	}
	if f.CA == nil {
		if f.CA, err = ReadSmallFile(f.caFile); err != nil {
			return err
		}
	}
	options.Transport, err = image.NewTransport(f.CA)
	return err
}
