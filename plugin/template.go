package plugin

import (
	"sync"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// maxSmallFile is well above what a cluster would store as a template.
const maxSmallFile = 16 << 20

func readSmallFile(name string) ([]byte, error) { return limitio.ReadFile(name, maxSmallFile) }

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
