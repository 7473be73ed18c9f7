package plugin

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
)

// maxSmallFile is well above what a cluster would store as a template.
const maxSmallFile = 16 << 20

func readSmallFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSmallFile+1))
	if len(text) > maxSmallFile {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxSmallFile>>20)
	}
	return text, err
}

// templateFromFile returns nil if the template is the cluster's. The file is read when the first pod is needed.
func (f *podFlags) templateFromFile(console *console) func(context.Context) (*podspec.Template, error) {
	if f.templateFile == "" {
		return nil
	}
	load := sync.OnceValues(func() (*podspec.Template, error) {
		text, err := readSmallFile(f.templateFile)
		if err != nil {
			return nil, flagError("template-file", err)
		}
		template, err := podspec.FromFile(f.templateFile, text)
		console.warn(template.Warnings...)
		return &template, err
	})
	return func(context.Context) (*podspec.Template, error) { return load() }
}
