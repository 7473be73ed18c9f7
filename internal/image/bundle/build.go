package bundle

import (
	"errors"
	"io"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// These are the programs in the images, named after their directories in cmd/.
const (
	// AllProgram is the plugin, the webhook and the runner in one, so that their images share a layer.
	AllProgram     = "fnrunner-all"
	WrapperProgram = "wrapper-server"
)

// These are the programs' paths in the images.
const (
	allPath     = "/" + AllProgram // It is not in /bin, where a runner may mount a volume of functions.
	WrapperPath = "/wrapper-server/wrapper-server"
)

// user is the images' USER. It is numeric, so that the kubelet can check it against runAsNonRoot.
const user = "10001:10001"

// A recipe is an image's entrypoint, and the files of its top layer.
type recipe struct {
	entrypoint string
	files      []File
}

// recipes describes each image. The wrapper and the runner have the paths that Porch's manifests
// name: at the root in older releases, and in /home/nonroot in newer ones.
var recipes = map[string]recipe{
	Webhook: {entrypoint: "/fnrunner-webhook", files: []File{{Path: "/fnrunner-webhook", Link: allPath}}},
	Wrapper: {entrypoint: WrapperPath, files: []File{
		{Path: "/wrapper-server/grpc-health-probe", Link: "wrapper-server"},
		{Path: "/home/nonroot/wrapper-server", Link: "/wrapper-server"},
		{Path: "/bin/cp", Link: WrapperPath},
	}},
	Runner: {entrypoint: "/server", files: []File{
		{Path: "/server", Link: allPath},
		{Path: "/grpc-health-probe", Link: WrapperPath},
		{Path: "/config.yaml"},
		{Path: "/functions/"},
		{Path: "/home/nonroot/server", Link: "/server"},
		{Path: "/home/nonroot/grpc-health-probe", Link: "/grpc-health-probe"},
		{Path: "/home/nonroot/config.yaml", Link: "/config.yaml"},
		{Path: "/home/nonroot/functions", Link: "/functions"},
	}},
	CLI: {entrypoint: "/bin/kubectl-fnrunner", files: []File{
		{Path: "/bin/kubectl-fnrunner", Link: allPath},
		{Path: "/bin/docker", Link: "kubectl-fnrunner"},
		{Path: "/bin/podman", Link: "kubectl-fnrunner"},
		{Path: "/bin/nerdctl", Link: "kubectl-fnrunner"},
		{Path: "/tmp/"},
	}},
}

// Build makes all the images from the two programs in binaries/ARCH/.
func Build(binaries string, architectures []string) (Bundle, error) {
	env := []string{"PATH=/bin", version.ArchitecturesVariable + "=" + strings.Join(architectures, " ")}
	platforms := map[string][]v1.Image{}
	for _, architecture := range architectures {
		wrapper, wrapperErr := newLayer(File{Path: WrapperPath, Source: filepath.Join(binaries, architecture, WrapperProgram)})
		all, allErr := newLayer(File{Path: allPath, Source: filepath.Join(binaries, architecture, AllProgram)})
		if err := errors.Join(wrapperErr, allErr); err != nil {
			return nil, err
		}
		for name, recipe := range recipes {
			own, err := newLayer(recipe.files...)
			if err != nil {
				return nil, err
			}
			config := v1.Config{Entrypoint: []string{recipe.entrypoint}, User: user, WorkingDir: "/", Env: env}
			layers := []v1.Layer{wrapper, all, own}
			if name == Wrapper {
				layers = []v1.Layer{wrapper, own}
			}
			image, err := imageOf(architecture, config, layers...)
			if err != nil {
				return nil, err
			}
			platforms[name] = append(platforms[name], image)
		}
	}
	b := Bundle{}
	for name, images := range platforms {
		var err error
		if b[name], err = Index(images...); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// WrapperArchives returns, for each architecture, a gzipped tar archive that has the wrapper at WrapperPath.
func (b Bundle) WrapperArchives() (map[string][]byte, error) {
	manifest, err := b[Wrapper].IndexManifest()
	if err != nil {
		return nil, err
	}
	archives := map[string][]byte{}
	for _, entry := range manifest.Manifests {
		image, err := b[Wrapper].Image(entry.Digest)
		if err != nil {
			return nil, err
		}
		if archives[entry.Platform.Architecture], err = firstLayer(image); err != nil {
			return nil, err
		}
	}
	return archives, nil
}

func firstLayer(image v1.Image) ([]byte, error) {
	layers, err := image.Layers()
	if err != nil {
		return nil, err
	}
	content, err := layers[0].Compressed()
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}
