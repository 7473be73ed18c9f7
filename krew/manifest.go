package main

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

//go:embed fnrunner.yaml
var baseManifest []byte

// A manifest is krew's description of the plugin. It is parsed strictly, since krew ignores a misspelt key.
type manifest struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Spec struct {
		Version          string     `json:"version"`
		Homepage         string     `json:"homepage"`
		ShortDescription string     `json:"shortDescription"`
		Description      string     `json:"description"`
		Caveats          string     `json:"caveats"`
		Platforms        []download `json:"platforms"`
	} `json:"spec"`
}

// A download is one platform's archive. It lists no files, so krew installs the whole archive.
type download struct {
	Selector selector `json:"selector"`
	URI      string   `json:"uri"`
	SHA256   string   `json:"sha256"`
	Bin      string   `json:"bin"`
}

type selector struct {
	MatchLabels platform `json:"matchLabels"`
}

type platform struct {
	OS   string `json:"os"`
	Arch string `json:"arch"`
}

func (p platform) program() string {
	if p.OS == "windows" {
		return "kubectl-fnrunner.exe"
	}
	return "kubectl-fnrunner"
}

func parsePlatforms(words []string) (platforms []platform, err error) {
	if len(words) == 0 {
		words = []string{""}
	}
	for _, word := range slices.Compact(slices.Sorted(slices.Values(words))) {
		system, arch, _ := strings.Cut(word, "/")
		if !slices.Contains([]string{"linux", "darwin", "windows"}, system) || (arch != "amd64" && arch != "arm64") {
			return nil, fmt.Errorf("PLATFORMS: %q must be OS/ARCH: linux, darwin or windows, and amd64 or arm64", word)
		}
		platforms = append(platforms, platform{OS: system, Arch: arch})
	}
	return platforms, nil
}

func manifestFor(version string, downloads []download) ([]byte, error) {
	var m manifest
	if err := yaml.UnmarshalStrict(baseManifest, &m); err != nil {
		return nil, fmt.Errorf("krew/fnrunner.yaml: %w", err)
	}
	m.Spec.Version = version
	m.Spec.Platforms = downloads
	return yaml.Marshal(m)
}
