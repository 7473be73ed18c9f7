package helm

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxUnpacked is Helm's own limit on a chart's archive. Here it applies to all of a command's archives together.
const maxUnpacked = 100 << 20

// pullFlags are the flags that say where a remote chart is and how to fetch it. They are passed on to `helm pull`.
var pullFlags = strings.Fields(`ca-file cert-file content-cache devel insecure-skip-tls-verify key-file keyring
	pass-credentials password plain-http registry-config repo repository-cache repository-config username verify version`)

// pull downloads the chart into a new temporary directory, and returns the path of its archive.
func (l *Loader) pull(ctx context.Context, command Command) (string, error) {
	dir, err := l.newTempDir()
	if err != nil {
		return "", err
	}
	args := []string{"pull", "--destination", dir}
	for _, name := range pullFlags {
		if value := command.flag(name); value != "" {
			args = append(args, "--"+name+"="+value)
		}
	}
	said, err := exec.CommandContext(ctx, l.Helm, append(args, "--", command.Chart())...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("helm pull: %w: %s", err, strings.TrimSpace(string(said)))
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	if len(entries) == 0 {
		return "", errors.New("helm pull wrote no archive")
	}
	// The archive sorts first. A second entry is its provenance file, whose name has the extra suffix .prov.
	return filepath.Join(dir, entries[0].Name()), nil
}

// unpack extracts an archive into a new temporary directory, and returns that. It keeps only the files that describe
// pipelines, dependencies and CRDs. Like Helm, it drops the first element of each path, whatever that is called.
func (l *Loader) unpack(archive string) (string, error) {
	dir, err := l.newTempDir()
	if err != nil {
		return "", err
	}
	file, err := os.Open(archive)
	if err != nil {
		return "", err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return "", err
	}
	entries := tar.NewReader(unzipped)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return dir, nil
		}
		if err != nil {
			return "", err
		}
		l.unpacked += max(header.Size, 0)
		if l.unpacked > maxUnpacked {
			return "", fmt.Errorf("it unpacks to more than %d MiB", maxUnpacked>>20)
		}
		_, name, _ := strings.Cut(strings.ReplaceAll(header.Name, `\`, "/"), "/")
		name = path.Clean(name)
		if header.Typeflag == tar.TypeDir || !isNeeded(strings.Split(name, "/")) {
			continue
		}
		if header.Typeflag != tar.TypeReg {
			return "", fmt.Errorf("%q is not a regular file; pack the chart with `helm package`", name)
		}
		if err := writeFile(filepath.Join(dir, filepath.FromSlash(name)), entries); err != nil {
			return "", err
		}
	}
}

// isNeeded reports whether a Loader reads the file with these path elements.
func isNeeded(elements []string) bool {
	switch {
	case len(elements) == 1:
		return slices.Contains(metadataFiles, elements[0])
	case elements[0] == dependenciesDir:
		return len(elements) == 2 || isNeeded(elements[2:])
	}
	return elements[0] == pipelineDir || elements[0] == crdsDir
}

func writeFile(name string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return os.WriteFile(name, data, 0o600)
}
