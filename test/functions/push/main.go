// Command push makes images of the catalog functions in BINARIES/ARCH/ and
// pushes them, tagged latest and with their versions. It prints the prefix
// under which the current cluster's nodes pull them.
//
//	push REPOSITORY BINARIES ARCH...
package main

import (
	"context"
	"debug/buildinfo"
	"fmt"
	"log"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
	"github.com/kubectl-fnrunner/fnrunner/internal/install"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: push REPOSITORY BINARIES ARCH...")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, target, binaries string, architectures []string) error {
	repository, err := install.ParseRepository(target, image.Options{})
	if err != nil {
		return err
	}
	for _, name := range []string{"set-namespace", "starlark", "apply-replacements"} {
		if err := push(ctx, repository, name, binaries, architectures); err != nil {
			return err
		}
	}
	config, err := genericclioptions.NewConfigFlags(false).ToRESTConfig()
	if err != nil {
		return err
	}
	hosting, err := install.ReadHosting(ctx, corev1client.NewForConfigOrDie(config))
	fmt.Println(repository.On(hosting.ForNodes(repository.Host())))
	return err
}

func push(ctx context.Context, repository install.Repository, name, binaries string, architectures []string) error {
	// As in the catalog's own images, the entry point is found through PATH.
	config := v1.Config{Entrypoint: []string{"function"}, Env: []string{"PATH=/usr/local/bin"}}
	var images []v1.Image
	for _, architecture := range architectures {
		platform, err := bundle.Image(architecture, config,
			bundle.File{Path: "/usr/local/bin/function", Source: filepath.Join(binaries, architecture, name)},
			bundle.File{Path: "/etc/passwd", Text: "nobody:x:65534:65534::/nonexistent:\n"}) // Docker finds its user by name
		images = append(images, platform)
		if err != nil {
			return err
		}
	}
	index, err := bundle.Index(images...)
	if err != nil {
		return err
	}
	build, err := buildinfo.ReadFile(filepath.Join(binaries, architectures[0], name))
	if err != nil {
		return err
	}
	for _, tag := range []string{"latest", build.Main.Version} {
		log.Printf("%s/%s:%s", repository.On(repository.Host()), name, tag)
		if err := repository.Push(ctx, name, tag, index); err != nil {
			return err
		}
	}
	return nil
}
