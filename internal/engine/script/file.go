package script

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A function config names files of its package with these keys.
const (
	SourceFileKey       = "sourceFile"
	DependenciesFileKey = "dependenciesFile"
)

// ReservedKeys are the keys of a function config that describe its script, and so cannot be the script's parameters.
var ReservedKeys = []string{"source", "dependencies", SourceFileKey, DependenciesFileKey}

// keyPath returns where a config has a key: in data for a ConfigMap, and at the top for any other kind.
func keyPath(config *yaml.Node, key string) []string {
	if yamlnode.Text(config, "kind") == "ConfigMap" {
		return []string{"data", key}
	}
	return []string{key}
}

// HasKey reports whether a config has a key, in the place where a script's keys go.
func HasKey(config *yaml.Node, key string) bool {
	return yamlnode.Get(config, keyPath(config, key)...) != nil
}

// WithKey returns the config with a key set.
func WithKey(config *yaml.Node, key, value string) *yaml.Node {
	return yamlnode.Set(yamlnode.Expand(config), yamlnode.String(value), keyPath(config, key)...)
}

// sourceFileOf returns the script file that a config names. It returns "" if the config
// holds the source itself, since sourceFile is then an ordinary parameter.
func sourceFileOf(config *yaml.Node) string {
	if HasKey(config, "source") || yamlnode.Get(config, "metadata", "annotations", sourceKey) != nil {
		return ""
	}
	return yamlnode.Text(config, keyPath(config, SourceFileKey)...)
}

// Embed reads the files that a config names, from the package in dir, and returns a config that carries
// their content. A config that names no file is returned unchanged.
func Embed(config *yaml.Node, dir string) (*yaml.Node, error) {
	name := sourceFileOf(config)
	if name == "" || dir == "" {
		return config, nil
	}
	s := Script{Name: name, Dependencies: []byte(yamlnode.Text(config, keyPath(config, "dependencies")...))}
	var err error
	if s.Source, err = readInPackage(dir, name); err != nil {
		return nil, fmt.Errorf("%s: %w", SourceFileKey, err)
	}
	// Send text that cannot be decoded as it is: a Python file can declare its own encoding.
	if text, err := krm.DecodeText(s.Source); err == nil {
		s.Source = text
	}
	if list := yamlnode.Text(config, keyPath(config, DependenciesFileKey)...); list != "" {
		content, err := readInPackage(dir, list)
		if err == nil {
			s.Dependencies, err = krm.DecodeText(content)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", DependenciesFileKey, err)
		}
	}
	for _, key := range ReservedKeys {
		config = yamlnode.Set(config, nil, keyPath(config, key)...)
	}
	return s.AddTo(config), nil
}

// readInPackage reads a file of the package. It refuses files outside it and hidden files, so that
// a Kptfile cannot send the user's other files, such as .git/config, to a pod.
func readInPackage(dir, name string) ([]byte, error) {
	resolved, err := filepath.EvalSymlinks(filepath.Join(dir, filepath.FromSlash(name)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no file %q in the package; the path starts at its Kptfile", name)
	}
	if err != nil {
		return nil, err
	}
	rel, err := filepath.Rel(dir, resolved)
	if err != nil || path.IsAbs(name) || !filepath.IsLocal(rel) {
		return nil, fmt.Errorf("%q must be a relative path that stays inside the package; move the file there", name)
	}
	// Allow names that begin with "..", since the files of a mounted ConfigMap are links into such a directory.
	isHidden := func(part string) bool { return strings.HasPrefix(part, ".") && !strings.HasPrefix(part, "..") }
	if slices.ContainsFunc(strings.Split(filepath.ToSlash(rel), "/"), isHidden) {
		return nil, fmt.Errorf("%q is a hidden file, or in a hidden directory; rename it", name)
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxSource {
		return nil, fmt.Errorf("%q must be a regular file, not empty and of at most %d MiB", name, maxSource>>20)
	}
	return os.ReadFile(resolved)
}

// IsFile reports whether a file of that name is likely to be a script, or its dependencies.
func IsFile(name string) bool {
	_, err := RuntimeOf(name)
	return err == nil || strings.HasPrefix(filepath.Base(name), "requirements")
}
