package plugin

import (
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

// templateFromFile returns nil without --template-file. The file is read when the first pod is needed.
func (f *podFlags) templateFromFile() func() (podspec.Template, error) {
	if f.templateFile == "" {
		return nil
	}
	return sync.OnceValues(func() (podspec.Template, error) {
		text, err := readSmallFile(f.templateFile)
		if err != nil {
			return podspec.Template{}, flagError("template-file", err)
		}
		return podspec.FromFile(f.templateFile, text)
	})
}
