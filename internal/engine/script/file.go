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

// The keys by which a function config names files of its package.
const (
	SourceFileKey       = "sourceFile"
	DependenciesFileKey = "dependenciesFile"
)

// ReservedKeys cannot be the parameters of a script that a function config names.
var ReservedKeys = []string{"source", "dependencies", SourceFileKey, DependenciesFileKey}

// keyPath returns where a config has a key: in data for a ConfigMap, and at the top for any other kind.
func keyPath(config *yaml.Node, key string) []string {
	if yamlnode.Text(config, "kind") == "ConfigMap" {
		return []string{"data", key}
	}
	return []string{key}
}

// HasKey reports whether a config has one of a script's keys.
func HasKey(config *yaml.Node, key string) bool {
	return yamlnode.Get(config, keyPath(config, key)...) != nil
}

// WithKey returns the config with a key set.
func WithKey(config *yaml.Node, key, value string) *yaml.Node {
	return yamlnode.Set(yamlnode.Expand(config), yamlnode.String(value), keyPath(config, key)...)
}

// sourceFileOf returns "" if the config has the source itself, which leaves that key to be a parameter.
func sourceFileOf(config *yaml.Node) string {
	if HasKey(config, "source") || yamlnode.Get(config, "metadata", "annotations", sourceKey) != nil {
		return ""
	}
	return yamlnode.Text(config, keyPath(config, SourceFileKey)...)
}

// Embed returns a config that carries the script which it names in dir. Any other config is returned as it is.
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
	// Python has a declaration for other encodings, so those are left to it.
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

// readInPackage keeps a Kptfile from sending any other file of the user's to a pod, such as .git/config.
func readInPackage(dir, name string) ([]byte, error) {
	real, err := filepath.EvalSymlinks(filepath.Join(dir, filepath.FromSlash(name)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no file %q in the package; the path starts at its Kptfile", name)
	}
	if err != nil {
		return nil, err
	}
	rel, err := filepath.Rel(dir, real)
	if err != nil || path.IsAbs(name) || !filepath.IsLocal(rel) {
		return nil, fmt.Errorf("%q must be a relative path that stays inside the package; move the file there", name)
	}
	// The files of a mounted ConfigMap are links into a directory that begins with "..".
	isHidden := func(part string) bool { return strings.HasPrefix(part, ".") && !strings.HasPrefix(part, "..") }
	if slices.ContainsFunc(strings.Split(filepath.ToSlash(rel), "/"), isHidden) {
		return nil, fmt.Errorf("%q is a hidden file, or in a hidden directory; rename it", name)
	}
	info, err := os.Stat(real)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxSource {
		return nil, fmt.Errorf("%q must be a regular file, not empty and of at most %d MiB", name, maxSource>>20)
	}
	return os.ReadFile(real)
}

// IsFile reports whether a file of that name is likely to be a script, or its dependencies.
func IsFile(name string) bool {
	_, err := RuntimeOf(name)
	return err == nil || strings.HasPrefix(filepath.Base(name), "requirements")
}
