package image

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/klog/v2"
)

// A pod needs one more init container, and so about a second longer to start, if its image may have files in /tmp.
// Two things can show that it has none: the steps of its history, and the content of its base layer.

const (
	// maxBaseLayer bounds the download of a base layer. Alpine, on which kpt's catalog is built, has about 4 MiB.
	maxBaseLayer = 8 << 20
	// maxBaseLayerContent bounds the same layer once it is decompressed.
	maxBaseLayerContent = 64 << 20
	// baseLayerTimeout leaves time for the rest of a lookup, within the API server's timeout for a webhook.
	baseLayerTimeout = 4 * time.Second
)

var (
	// mentionsTmp matches "tmp" as a whole word or path segment.
	mentionsTmp = regexp.MustCompile(`(^|[^\w.-])tmp\b`)
	// copyStep captures the destination of a COPY or an ADD, if that is a plain absolute path.
	copyStep = regexp.MustCompile(`^(?:COPY|ADD) .+ (/[\w./+@-]*)$`)
	// workdirStep only creates an empty directory.
	workdirStep = regexp.MustCompile(`^WORKDIR [\w./+@-]+$`)
)

// usesTmp reports whether any of an image's platforms may have files in /tmp.
func (r *Resolver) usesTmp(ctx context.Context, puller *remote.Puller, repository name.Repository, platforms []platform) bool {
	var bases []name.Digest
	for _, p := range platforms {
		steps := layerSteps(p.ConfigFile)
		switch {
		case len(steps) != len(p.layers) || mentionsTmp.MatchString(p.Config.WorkingDir):
			return true
		case !mayWriteTmp(steps):
		case mayWriteTmp(steps[1:]) || p.layers[0].Size > maxBaseLayer:
			return true
		default:
			bases = append(bases, repository.Digest(p.layers[0].Digest.String()))
		}
	}
	uses := make([]bool, len(bases))
	var reads sync.WaitGroup
	for i, base := range bases {
		reads.Go(func() { uses[i] = r.layerUsesTmp(ctx, puller, base) })
	}
	reads.Wait()
	return slices.Contains(uses, true)
}

// layerSteps returns the steps that made a layer, as the Dockerfile has them, without the text that builders add.
func layerSteps(file *v1.ConfigFile) []string {
	var steps []string
	for _, entry := range file.History {
		if !entry.EmptyLayer {
			step := strings.TrimPrefix(entry.CreatedBy, "/bin/sh -c #(nop) ")
			steps = append(steps, strings.TrimSpace(strings.TrimSuffix(step, "# buildkit")))
		}
	}
	return steps
}

// mayWriteTmp is false only if each step is a WORKDIR, a COPY or an ADD outside /tmp. A RUN step can write anywhere.
func mayWriteTmp(steps []string) bool {
	var destinations []string
	for _, step := range steps {
		if mentionsTmp.MatchString(step) {
			return true
		}
		if workdirStep.MatchString(step) {
			continue
		}
		match := copyStep.FindStringSubmatch(step)
		if match == nil {
			return true
		}
		destination := path.Clean(match[1])
		// An earlier copy may have left a symbolic link on the way to this destination.
		mayFollowLink := slices.ContainsFunc(destinations, func(earlier string) bool {
			_, isBelow := below(destination, earlier)
			return isBelow
		})
		if destination == "/" || mayFollowLink {
			return true
		}
		destinations = append(destinations, destination)
	}
	return false
}

// layerUsesTmp reads a layer once, and remembers the result by its digest. It is true for a layer that cannot be read.
func (r *Resolver) layerUsesTmp(ctx context.Context, puller *remote.Puller, layer name.Digest) bool {
	if uses, ok := r.layers.Get(layer.DigestStr()); ok {
		return uses.(bool)
	}
	file := filepath.Join(r.options.CacheDir, strings.ReplaceAll(layer.DigestStr(), ":", "-")+".uses-tmp")
	if r.options.CacheDir != "" {
		text, _ := os.ReadFile(file) // A missing or half-written file does not parse.
		if uses, err := strconv.ParseBool(string(text)); err == nil {
			return uses
		}
	}
	uses, err := scanLayer(ctx, puller, layer)
	klog.FromContext(ctx).V(4).Info("Downloaded the base layer", "layer", layer.Name(), "usesTmp", uses, "failed", err != nil)
	if err != nil {
		return true
	}
	r.layers.Add(layer.DigestStr(), uses)
	if r.options.CacheDir != "" && os.MkdirAll(r.options.CacheDir, 0o700) == nil {
		_ = os.WriteFile(file, []byte(strconv.FormatBool(uses)), 0o600) // Without the file, the layer is read again.
	}
	return uses
}

// scanLayer reports whether any entry of a layer reaches /tmp.
func scanLayer(ctx context.Context, puller *remote.Puller, ref name.Digest) (uses bool, err error) {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, bodyLimitKey{}, maxBaseLayer), baseLayerTimeout)
	defer cancel()
	layer, err := puller.Layer(ctx, ref)
	if err != nil {
		return false, err
	}
	download, err := layer.Uncompressed()
	if err != nil {
		return false, err
	}
	content := http.MaxBytesReader(nil, download, maxBaseLayerContent)
	defer content.Close()
	archive := tar.NewReader(content)
	for {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// Read to the end, where the digest is verified. Otherwise one registry could speak for another's layer.
			_, err = io.Copy(io.Discard, content)
			return uses, err
		}
		if err != nil {
			return false, err
		}
		uses = uses || reachesTmp(entry)
	}
}

// reachesTmp reports whether a layer's entry is in /tmp, or is a link through which a later COPY could write there.
// Any chain of links that leads to /tmp or to the root has one link that names tmp, or that ends in no name at all.
func reachesTmp(entry *tar.Header) bool {
	if rest, inTmp := below(path.Join("/", entry.Name), "/tmp"); inTmp {
		return rest != "" || entry.Typeflag != tar.TypeDir
	}
	endsInName := strings.Trim(path.Base(entry.Linkname), "./") != ""
	return entry.Typeflag == tar.TypeSymlink && (mentionsTmp.MatchString(entry.Linkname) || !endsInName)
}
