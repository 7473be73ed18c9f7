package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"
)

const (
	// maxBody bounds each manifest, config and token. Registries refuse larger manifests.
	maxBody      = 4 << 20
	maxPlatforms = 32
	maxLogins    = 16
	// maxArgv keeps the cache small. Linux refuses a longer single argument.
	maxArgv = 128 << 10
)

// logins returns the credentials for an image, under its own name or its mirror's.
func logins(credentials []Credential, ref, source name.Reference) (logins []authn.AuthConfig) {
	for _, c := range credentials {
		if (c.covers(ref.Context().Name()) || c.covers(source.Context().Name())) && len(logins) < maxLogins &&
			!slices.Contains(logins, c.Auth) {
			logins = append(logins, c.Auth)
		}
	}
	return logins
}

// withEach tries every login, as the kubelet does, then this program's own, then none.
func withEach[T any](
	ctx context.Context, r *Resolver, logins []authn.AuthConfig, read func([]remote.Option) (T, error),
) (result T, err error) {
	var ways []remote.Option
	for _, login := range logins {
		ways = append(ways, remote.WithAuth(authn.FromConfig(login)))
	}
	if r.options.Keychain != nil {
		ways = append(ways, remote.WithAuthFromKeychain(r.options.Keychain))
	}
	var refused error
	for _, way := range append(ways, remote.WithAuth(authn.Anonymous)) {
		result, err = read([]remote.Option{
			way, remote.WithContext(ctx), remote.WithTransport(cappedTransport{next: r.options.Transport}),
			// The default pauses alone would use up the API server's patience.
			remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 2}),
		})
		reply, answered := errors.AsType[*transport.Error](err)
		if !answered || reply.StatusCode >= http.StatusInternalServerError {
			return result, err
		}
		// "No such image" from a login that worked says more than a refusal of the next.
		if refused == nil || reply.StatusCode == http.StatusNotFound {
			refused = err
		}
	}
	return result, refused
}

func fetch(ref name.Reference, req Request, options []remote.Option) (Config, error) {
	top, err := remote.Get(ref, options...)
	if err != nil {
		return Config{}, err
	}
	files, err := configFiles(top, req.Architecture)
	if err != nil {
		return Config{}, err
	}
	if len(files) == 0 {
		return Config{}, refusal(strings.TrimSuffix("it has no image for linux/"+req.Architecture, "/"))
	}
	first := files[0]
	config := Config{Digest: top.Digest.String(), Entrypoint: first.Config.Entrypoint, Cmd: first.Config.Cmd}
	if len(strings.Join(slices.Concat(config.Entrypoint, config.Cmd), " ")) > maxArgv {
		return Config{}, refusal(fmt.Sprintf("its ENTRYPOINT and CMD are over the limit of %d bytes", maxArgv))
	}
	for _, file := range files {
		if !slices.Equal(file.Config.Entrypoint, config.Entrypoint) || !slices.Equal(file.Config.Cmd, config.Cmd) {
			return Config{}, refusal(
				fmt.Sprintf("its platforms %.40q and %.40q differ in ENTRYPOINT or CMD; choose one with a kubernetes.io/arch node selector",
					file.Platform(), first.Platform()),
			)
		}
		if file.Architecture != "" {
			config.Architectures = append(config.Architectures, file.Architecture)
		}
	}
	config.NonRoot = !slices.ContainsFunc(files, mayBeRoot)
	slices.Sort(config.Architectures)
	config.Architectures = slices.Compact(config.Architectures)
	return config, nil
}

func mayBeRoot(file *v1.ConfigFile) bool {
	user, _, _ := strings.Cut(file.Config.User, ":")
	uid, err := strconv.ParseUint(user, 10, 31)
	return err != nil || uid == 0
}

// configFiles reads the config of each Linux platform.
func configFiles(top *remote.Descriptor, architecture string) ([]*v1.ConfigFile, error) {
	var images []func() (v1.Image, error)
	if top.MediaType.IsIndex() {
		index, err := top.ImageIndex()
		if err != nil {
			return nil, err
		}
		manifest, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		for _, entry := range manifest.Manifests {
			if isImageFor(entry, architecture) {
				images = append(images, func() (v1.Image, error) { return index.Image(entry.Digest) })
			}
		}
	} else {
		images = append(images, top.Image)
	}
	if len(images) > maxPlatforms {
		return nil, refusal(fmt.Sprintf("it has %d Linux platforms, over the limit of %d", len(images), maxPlatforms))
	}
	files := make([]*v1.ConfigFile, len(images))
	var group errgroup.Group
	group.SetLimit(8)
	for i, open := range images {
		group.Go(func() error {
			image, err := open()
			if err != nil {
				return err
			}
			files[i], err = image.ConfigFile()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(files, func(f *v1.ConfigFile) bool { return !suits(f.OS, f.Architecture, architecture) }), nil
}

func isArtifact(entry v1.Descriptor) bool {
	return entry.ArtifactType != "" && !strings.Contains(entry.ArtifactType, ".image.")
}

func suits(os, architecture, wanted string) bool {
	return (os == "linux" || os == "") && (wanted == "" || architecture == "" || architecture == wanted)
}

// cappedTransport fails a response whose body passes maxBody.
type cappedTransport struct{ next http.RoundTripper }

func (t cappedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	resp.Body = &cappedBody{ReadCloser: resp.Body}
	return resp, nil
}

type cappedBody struct {
	io.ReadCloser
	read int
}

func (b *cappedBody) Read(data []byte) (int, error) {
	n, err := b.ReadCloser.Read(data)
	b.read += n
	if b.read > maxBody {
		return 0, refusal(fmt.Sprintf("its manifest or config is over the limit of %d bytes", maxBody))
	}
	return n, err
}

func isImageFor(entry v1.Descriptor, architecture string) bool {
	if !entry.MediaType.IsImage() {
		return false
	}
	// Attestations have the platform unknown/unknown, and signatures an artifact type.
	if entry.Platform == nil {
		return !isArtifact(entry)
	}
	return suits(entry.Platform.OS, entry.Platform.Architecture, architecture)
}
