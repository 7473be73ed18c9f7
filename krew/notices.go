package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
)

const programs = "github.com/kubectl-fnrunner/fnrunner/cmd/..."

var legalFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([-_][\w.-]+|\.(md|txt|mit|bsd))?$`)

// A linkedPackage is a package as `go list` describes it.
type linkedPackage struct {
	Dir      string
	Standard bool
	Module   module
}

type module struct {
	Path, Version, Dir string
	Main               bool
}

// notices returns the licences of the libraries in an archive, which their terms require us to pass on.
// It covers the plugin for the platform p, and the Linux programs in the images.
func notices(p platform) ([]byte, error) {
	var linked []linkedPackage
	for _, target := range []platform{p, {OS: "linux", Arch: "amd64"}, {OS: "linux", Arch: "arm64"}} {
		list := exec.CommandContext(context.Background(), "go", "list", "-deps", "-json=Dir,Standard,Module", programs)
		list.Env = append(os.Environ(), "GOOS="+target.OS, "GOARCH="+target.Arch)
		list.Stderr = os.Stderr
		output, err := list.Output()
		if err != nil {
			return nil, fmt.Errorf("listing the packages of %s: %w", programs, err)
		}
		for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
			var pkg linkedPackage
			if err := decoder.Decode(&pkg); err != nil {
				return nil, err
			}
			linked = append(linked, pkg)
		}
	}
	return licencesOf(linked)
}

func licencesOf(linked []linkedPackage) ([]byte, error) {
	files := map[string]string{} // The key is the heading, which holds no local path.
	for _, pkg := range linked {
		if pkg.Standard || pkg.Module.Main {
			continue
		}
		owner := pkg.Module.Path + "@" + pkg.Module.Version
		names, err := pkg.legalFiles()
		if err != nil {
			return nil, err
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("%s has no licence file in %s, so it cannot be passed on: do without it", owner, pkg.Module.Dir)
		}
		for _, name := range names {
			files[path.Join(owner, filepath.ToSlash(name))] = filepath.Join(pkg.Module.Dir, name)
		}
	}
	// Some packagings of Go move its licence out of GOROOT, so it is not read from there.
	text := []byte("fnrunner's programs contain code under these licences.\n" +
		"Go's runtime and standard library have the same terms as the golang.org/x modules.\n")
	for _, heading := range slices.Sorted(maps.Keys(files)) {
		content, err := os.ReadFile(files[heading])
		if err != nil {
			return nil, err
		}
		text = fmt.Appendf(text, "\n======== %s\n\n%s\n", heading, bytes.TrimRight(content, "\r\n"))
	}
	return text, nil
}

// legalFiles finds licence files from a package's directory up to its module's, since vendored code keeps its own licence.
// The names are relative to the module.
func (pkg linkedPackage) legalFiles() (names []string, err error) {
	dir, err := filepath.Rel(pkg.Module.Dir, pkg.Dir)
	if err != nil || !filepath.IsLocal(dir) {
		return nil, fmt.Errorf("%s is not within %q", pkg.Dir, pkg.Module.Dir)
	}
	for ; ; dir = filepath.Dir(dir) {
		entries, err := os.ReadDir(filepath.Join(pkg.Module.Dir, dir))
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if name := entry.Name(); !entry.IsDir() && legalFile.MatchString(name) && filepath.Ext(name) != ".go" {
				names = append(names, filepath.Join(dir, name))
			}
		}
		if dir == "." {
			return names, nil
		}
	}
}
