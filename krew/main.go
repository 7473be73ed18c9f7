// Command krew packs a release: an archive for each platform, their checksums,
// and the manifest with which krew installs them. `make dist` runs it.
//
// The same input gives the same bytes, on any machine and at any time.
package main

import (
	"bytes"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/Masterminds/semver/v3"
)

// A release names the inputs and the destination of the archives.
type release struct {
	version, baseURL string
	// binaries is the directory with the plugin in OS/ARCH/, and images is the image bundle's.
	binaries, images, licence string
	out                       string
	notices                   func(platform) ([]byte, error)
}

func main() {
	r := release{notices: notices}
	flag.StringVar(&r.version, "version", "", "the release's version, such as v1.2.3")
	flag.StringVar(&r.baseURL, "base-url", "", "where the archives will be served")
	flag.StringVar(&r.binaries, "binaries", "", "the directory with OS/ARCH/kubectl-fnrunner")
	flag.StringVar(&r.images, "images", "", "the bundle of images")
	flag.StringVar(&r.licence, "licence", "LICENSE", "the licence's file")
	flag.StringVar(&r.out, "out", "dist", "the directory to write to")
	checkOnly := flag.Bool("check", false, "only check the version, the URL and the platforms")
	flag.Parse()
	log.SetFlags(0)

	platforms, err := parsePlatforms(flag.Args())
	if err = errors.Join(err, r.check()); err == nil && !*checkOnly {
		err = r.pack(platforms)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (r release) check() error {
	var errs []error
	number, prefixed := strings.CutPrefix(r.version, "v")
	if _, err := semver.StrictNewVersion(number); err != nil || !prefixed {
		errs = append(errs, fmt.Errorf("VERSION: krew wants a semantic version with a leading v, such as v1.2.3, not %q", r.version))
	}
	if base, err := url.Parse(r.baseURL); err != nil || base.Host == "" || (base.Scheme != "https" && base.Scheme != "http") {
		errs = append(errs, fmt.Errorf("BASE_URL: %q must start with https:// or http://", r.baseURL))
	}
	return errors.Join(errs...)
}

func (r release) pack(platforms []platform) error {
	if err := os.MkdirAll(r.out, 0o777); err != nil {
		return err
	}
	var downloads []download
	var checksums []byte
	for _, p := range platforms {
		name := fmt.Sprintf("kubectl-fnrunner_%s_%s_%s.tar.gz", r.version, p.OS, p.Arch)
		sum, err := r.writeArchive(filepath.Join(r.out, name), p)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		downloads = append(downloads, download{platform: p, URI: strings.TrimSuffix(r.baseURL, "/") + "/" + name, SHA256: sum})
		checksums = fmt.Appendf(checksums, "%s  %s\n", sum, name)
	}
	var text bytes.Buffer
	err := template.Must(template.New("").Parse(manifestTemplate)).Execute(&text, manifest{Version: r.version, Downloads: downloads})
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(r.out, "checksums.txt"), checksums, 0o666),
		os.WriteFile(filepath.Join(r.out, "fnrunner.yaml"), text.Bytes(), 0o666))
}

//go:embed fnrunner.yaml
var manifestTemplate string

// A manifest is the data of manifestTemplate.
type manifest struct {
	Version   string
	Downloads []download
}

// A download is one platform's archive.
type download struct {
	platform
	URI, SHA256 string
}

type platform struct{ OS, Arch string }

// Program returns the name of the plugin's file.
func (p platform) Program() string {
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
