package bundle

import (
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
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

// Build makes all the images from the two programs in binaries/ARCH/. The servers' images have the given architectures,
// and the wrapper's image has every architecture for which there is a wrapper.
func Build(binaries string, architectures []string) (Bundle, error) {
	wrappers, err := fs.Glob(os.DirFS(binaries), "*/"+WrapperProgram)
	if err != nil {
		return nil, err
	}
	wrapperArchitectures := slices.Clone(architectures)
	for _, wrapper := range wrappers {
		wrapperArchitectures = append(wrapperArchitectures, path.Dir(wrapper))
	}
	wrapperArchitectures = slices.Compact(slices.Sorted(slices.Values(wrapperArchitectures)))
	env := []string{"PATH=/bin", version.ArchitecturesVariable + "=" + strings.Join(wrapperArchitectures, " ")}
	platforms := map[string][]v1.Image{}
	for _, architecture := range wrapperArchitectures {
		wrapper, err := newLayer(File{Path: WrapperPath, Source: filepath.Join(binaries, architecture, WrapperProgram)})
		if err != nil {
			return nil, err
		}
		lowerLayers := map[string][]v1.Layer{Wrapper: {wrapper}}
		if slices.Contains(architectures, architecture) {
			all, err := newLayer(File{Path: allPath, Source: filepath.Join(binaries, architecture, AllProgram)})
			if err != nil {
				return nil, err
			}
			for _, name := range []string{Webhook, Runner, CLI} {
				lowerLayers[name] = []v1.Layer{wrapper, all}
			}
		}
		for name, layers := range lowerLayers {
			own, err := newLayer(recipes[name].files...)
			if err != nil {
				return nil, err
			}
			config := v1.Config{Entrypoint: []string{recipes[name].entrypoint}, User: user, WorkingDir: "/", Env: env}
			image, err := imageOf(architecture, config, append(layers, own)...)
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
