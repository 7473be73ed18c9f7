package e2e

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

const (
	pythonImage = registry + "/test/python:v1.0.0"
	nodeImage   = registry + "/test/node:v1.0.0"
)

var sharedLibrary = regexp.MustCompile(`(?m)(/\S+) \(0x`)

// pushFromThisMachine makes an image of the programs and trees that match the patterns, and the libraries that they need.
func pushFromThisMachine(ref, path string, extra []bundle.File, patterns ...string) error {
	var paths []string
	for _, pattern := range patterns {
		roots, _ := filepath.Glob(pattern)
		for _, root := range roots {
			if info, err := os.Stat(root); err == nil && info.IsDir() {
				root += "/" // so that a link is followed
			}
			_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, _ error) error {
				if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
					paths = append(paths, filepath.Clean(name))
				} else if entry != nil && entry.IsDir() && (entry.Name() == "test" || strings.HasPrefix(entry.Name(), "config-3")) {
					return filepath.SkipDir
				}
				return nil
			})
		}
	}
	linked := slices.DeleteFunc(slices.Clone(paths),
		func(name string) bool {
			return filepath.Base(filepath.Dir(name)) != "bin" && filepath.Ext(name) != ".so"
		})
	libraries, _ := exec.CommandContext(context.Background(), "ldd", linked...).Output()
	for _, match := range sharedLibrary.FindAllStringSubmatch(string(libraries), -1) {
		paths = append(paths, filepath.Clean(match[1]))
	}
	slices.Sort(paths)
	for _, name := range slices.Compact(paths) {
		extra = append(extra, bundle.File{Path: name, Source: name})
	}
	image, err := bundle.Image(runtime.GOARCH, v1.Config{Env: []string{"PATH=" + path}}, extra...)
	if err != nil {
		return err
	}
	return push(ref, image)
}

// pushRuntimes makes images of the Python and the Node that test/tools.sh has installed.
var pushRuntimes = sync.OnceValue(func() error {
	bin := os.Getenv("RUNTIMES")
	lib := filepath.Join(filepath.Dir(bin), "lib")
	npm := lib + "/node_modules/npm"
	nodeTools := []bundle.File{
		{Path: bin + "/npm", Link: npm + "/bin/npm-cli.js"},
		{Path: "/usr/bin/sh", Link: "env"},
		{Path: "/usr/bin/env", Source: "/bin/busybox"},
	}
	return errors.Join(
		pushFromThisMachine(pythonImage, bin, nil, bin+"/python3", lib+"/python3.12"),
		pushFromThisMachine(nodeImage, bin+":/usr/bin", nodeTools, bin+"/node", npm),
	)
})

func (u *user) withRuntimes() *user {
	u.Helper()
	u.must(pushRuntimes())
	return u.with("FNRUNNER_RUNTIME_IMAGE=python=" + pythonImage + "\nnode=" + nodeImage)
}

// startPackageRegistry serves the package "shout" to pip and to npm, behind a
// password, and puts that in the Secret "packages". Its npm install script leaves a mark.
func (u *user) startPackageRegistry() {
	u.Helper()
	var wheel, tarball bytes.Buffer
	zipper := zip.NewWriter(&wheel)
	for name, text := range map[string]string{
		"shout.py":                     "def shout(text): return text.upper()\n",
		"shout-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n",
		"shout-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"shout-1.0.dist-info/RECORD":   "",
	} {
		file, err := zipper.Create(name)
		u.must(err)
		fmt.Fprint(file, text)
	}
	const manifest = `"name": "shout", "version": "1.0.0", "scripts": {"postinstall": "echo ran >mark"}`
	compressor := gzip.NewWriter(&tarball)
	archive := tar.NewWriter(compressor)
	for name, text := range map[string]string{"package/package.json": "{" + manifest + "}",
		"package/index.js": "exports.shout = (text) => text.toUpperCase()"} {
		u.must(archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: 0o644}))
		fmt.Fprint(archive, text)
	}
	u.must(errors.Join(zipper.Close(), archive.Close(), compressor.Close()))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" && r.Header.Get("Authorization") != "Bearer hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		switch r.URL.Path {
		case "/simple/shout/":
			w.Header().Set("Content-Type", "text/html")
			fmt.Fprint(w, `<!DOCTYPE html><a href="/shout-1.0-py3-none-any.whl">shout-1.0-py3-none-any.whl</a>`)
		case "/shout-1.0-py3-none-any.whl":
			_, _ = w.Write(wheel.Bytes())
		case "/shout":
			fmt.Fprintf(w,
				`{"name": "shout", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {%s, "dist": {"tarball": "http://%s/shout.tgz"}}}}`,
				manifest, r.Host)
		case "/shout.tgz":
			_, _ = w.Write(tarball.Bytes())
		default:
			http.NotFound(w, r)
		}
	}))
	server.Listener = u.listen()
	server.Start()
	u.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	u.kubectl("create", "secret", "generic", "packages",
		"--from-literal", "pip.conf=[global]\nindex-url = http://ci:hunter2@"+host+"/simple\ntrusted-host = "+host+"\n",
		"--from-literal", ".npmrc=registry=http://"+host+"/\n//"+host+"/:_authToken=hunter2\n")
}
