package plugin

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// registryFlags say how the plugin, or the webhook, reaches registries.
type registryFlags struct {
	mirrors, plainHTTP []string
	caFile             string
	// ca is that file's content, once options has read it.
	ca []byte
}

func (f *registryFlags) add(flags *pflag.FlagSet) {
	flags.StringArrayVar(&f.mirrors, "registry-mirror", nil,
		"Look up the images named FROM at TO (`FROM=TO`; http://TO needs no TLS)")
	flags.StringSliceVar(&f.plainHTTP, "plain-http", nil, "A registry (`HOST[:PORT]`) that needs no TLS")
	flags.StringVar(&f.caFile, "registry-ca-file", "", "Trust the certificates in `FILE` for registries, beside the system's")
}

// options reports every bad flag at once.
func (f *registryFlags) options() (image.Options, error) {
	options := image.Options{PlainHTTP: f.plainHTTP}
	errs := []error{flagError("registry-ca-file", f.trustCA(&options))}
	for _, text := range f.mirrors {
		mirror, err := image.ParseMirror(text)
		errs = append(errs, flagError("registry-mirror", err))
		options.Mirrors = append(options.Mirrors, mirror)
	}
	return options, errors.Join(errs...)
}

func (f *registryFlags) trustCA(options *image.Options) (err error) {
	if f.caFile == "" {
		return nil
	}
	if f.ca == nil {
		if f.ca, err = readSmallFile(f.caFile); err != nil {
			return err
		}
	}
	options.Transport, err = image.NewTransport(f.ca)
	return err
}
