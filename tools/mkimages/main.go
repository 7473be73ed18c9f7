// Command mkimages assembles fnrunner's images from the binaries in
// BINARIES/ARCH/, for each ARCH, and writes the bundle into the directory OUT.
//
//	mkimages OUT BINARIES ARCH...
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: mkimages OUT BINARIES ARCH...")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(out, binaries string, architectures []string) error {
	images, err := bundle.Build(binaries, architectures)
	if err != nil {
		return err
	}
	return images.Write(filepath.Join(out, bundle.DirName))
}
