package krm

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// Memory goes with the number of keys and values, each of which is a node of a
// tree, and with the size of the text. Both are checked before anything is parsed.
const (
	// maxBytes bounds all of a package's resource files, or a stream.
	maxBytes = 256 << 20
	// maxUnparsed bounds input that is only passed on.
	maxUnparsed = 512 << 20
	// maxIgnoreFile bounds a .krmignore.
	maxIgnoreFile = 1 << 20
	// maxNodes bounds the keys and values in a package or a stream.
	maxNodes = 5_000_000
	// maxListNodes bounds those of a ResourceList. Our annotations can triple the smallest resources.
	maxListNodes = 3 * maxNodes
)

const limitRemedy = "split it, or list what is no resource in .krmignore"

var (
	errTooManyNodes = fmt.Errorf("the input is over the limit of %d million keys and values; %s",
		maxNodes/1_000_000, limitRemedy)
	errListTooLarge = fmt.Errorf("it is over a ResourceList's limit of %d million keys and values",
		maxListNodes/1_000_000)
)

func tooManyBytes(limit int) error {
	return fmt.Errorf("the input is over the limit of %d MiB; %s", limit>>20, limitRemedy)
}

func (t text) countNodes() int {
	if lineEnd(t.content) == "\r" {
		return yamlnode.CountNodes(strings.ReplaceAll(t.content, "\r", "\n"))
	}
	return yamlnode.CountNodes(t.content)
}

// ReadAll reads input that is to be passed on unparsed.
func ReadAll(in io.Reader) ([]byte, error) { return readUpTo(in, maxUnparsed) }

func readUpTo(in io.Reader, limit int) ([]byte, error) {
	content, err := limitio.ReadAll(in, limit)
	if _, ok := errors.AsType[*limitio.TooLargeError](err); ok {
		return nil, tooManyBytes(limit)
	}
	return content, err
}
