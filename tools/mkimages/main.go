// Command mkimages assembles fnrunner's images from the binaries in
// BINARIES/ARCH/, for each ARCH, and writes the bundle into the directory OUT.
//
//	mkimages OUT BINARIES ARCH...
package main

import (
	"encoding/pem"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/version"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	roots "golang.org/x/crypto/x509roots/fallback/bundle"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// The user is a number, which the kubelet can check against runAsNonRoot.
const user = "10001:10001"

// The first file of each image is its entry point.
var contents = map[string][]bundle.File{
	bundle.Webhook: {{Path: "/fnrunner-webhook", Source: "fnrunner-webhook"}},
	// Porch's manifests name these paths: at the root in older releases, in /home/nonroot in newer.
	bundle.Wrapper: {
		{Path: "/wrapper-server/wrapper-server", Source: "wrapper-server"},
		{Path: "/wrapper-server/grpc-health-probe", Link: "wrapper-server"},
		{Path: "/home/nonroot/wrapper-server", Link: "/wrapper-server"},
		{Path: "/bin/cp", Link: "/wrapper-server/wrapper-server"},
	},
	bundle.Runner: {
		{Path: "/server", Source: "fnrunner-server"},
		{Path: "/grpc-health-probe", Source: "wrapper-server"},
		{Path: "/config.yaml"},
		{Path: "/functions/"},
		{Path: "/home/nonroot/server", Link: "/server"},
		{Path: "/home/nonroot/grpc-health-probe", Link: "/grpc-health-probe"},
		{Path: "/home/nonroot/config.yaml", Link: "/config.yaml"},
		{Path: "/home/nonroot/functions", Link: "/functions"},
	},
	bundle.CLI: {
		{Path: "/bin/kubectl-fnrunner", Source: "kubectl-fnrunner"},
		{Path: "/bin/docker", Link: "kubectl-fnrunner"},
		{Path: "/bin/podman", Link: "kubectl-fnrunner"},
		{Path: "/bin/nerdctl", Link: "kubectl-fnrunner"},
		{Path: "/tmp/"},
		// The servers have these built in. The plugin would pay for that at every start.
		{Path: "/etc/ssl/certs/ca-certificates.crt", Text: publicRoots()},
	},
}

// publicRoots leaves out those that are trusted only up to a date, which PEM cannot say.
func publicRoots() string {
	var text []byte
	for root := range roots.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return string(text)
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: mkimages OUT BINARIES ARCH...")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(out, binaries string, architectures []string) (err error) {
	images := bundle.Bundle{}
	for name, files := range contents {
		env := []string{"PATH=/bin"}
		if name == bundle.Webhook || name == bundle.Runner {
			env = append(env, version.ArchitecturesVariable+"="+strings.Join(architectures, " "))
		}
		var platforms []v1.Image
		for _, architecture := range architectures {
			var placed []bundle.File
			for _, file := range files {
				if file.Source != "" {
					file.Source = filepath.Join(binaries, architecture, file.Source)
				}
				placed = append(placed, file)
			}
			image, err := bundle.Image(
				architecture,
				v1.Config{Entrypoint: []string{files[0].Path}, User: user, WorkingDir: "/", Env: env},
				placed...)
			if err != nil {
				return err
			}
			platforms = append(platforms, image)
		}
		if images[name], err = bundle.Index(platforms...); err != nil {
			return err
		}
	}
	return images.Write(filepath.Join(out, bundle.DirName))
}
