package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// packed returns the files of a release whose sources have that mode and time.
func packed(t *testing.T, mode os.FileMode, modified time.Time) map[string]string {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(t.TempDir())
	for _, name := range []string{"LICENSE", "images/blobs/a", "images/index.json", "bin/linux/arm64/kubectl-fnrunner",
		"bin/windows/amd64/kubectl-fnrunner.exe"} {
		must(os.MkdirAll(filepath.Dir(name), 0o700))
		must(os.WriteFile(name, []byte(name), mode))
		must(os.Chtimes(name, modified, modified))
	}
	r := release{
		version:  "v1.2.3",
		baseURL:  "https://downloads.example/r/",
		binaries: "bin",
		images:   "images",
		licence:  "LICENSE",
		out:      "out",
	}
	r.notices = func(p platform) ([]byte, error) { return []byte(p.OS), nil }
	must(r.pack([]platform{{"linux", "arm64"}, {"windows", "amd64"}}))
	entries, err := os.ReadDir("out")
	must(err)
	files := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join("out", entry.Name()))
		must(err)
		files[entry.Name()] = string(content)
	}
	return files
}

func TestReleaseIsReproducibleAndDescribed(t *testing.T) {
	files := packed(t, 0o600, time.Now())
	if diff := cmp.Diff(files, packed(t, 0o755, time.Now().Add(-time.Hour))); diff != "" {
		t.Errorf("other modes and times gave other bytes:\n%s", diff)
	}
	const linux, windows = "kubectl-fnrunner_v1.2.3_linux_arm64.tar.gz", "kubectl-fnrunner_v1.2.3_windows_amd64.tar.gz"
	sum := func(name string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(files[name]))) }
	if got, want := files["checksums.txt"], sum(linux)+"  "+linux+"\n"+sum(windows)+"  "+windows+"\n"; got != want {
		t.Errorf("got the checksums\n%s\nwant\n%s", got, want)
	}
	// This parses strictly, since krew ignores a misspelt key.
	type platformEntry struct {
		Selector         struct{ MatchLabels platform }
		URI, SHA256, Bin string
	}
	var m struct {
		APIVersion, Kind string
		Metadata         struct{ Name string }
		Spec             struct {
			Version, Homepage, ShortDescription, Description, Caveats string
			Platforms                                                 []platformEntry
		}
	}
	if err := yaml.UnmarshalStrict([]byte(files["fnrunner.yaml"]), &m); err != nil {
		t.Fatal(err)
	}
	want := []platformEntry{
		{URI: "https://downloads.example/r/" + linux, SHA256: sum(linux), Bin: "kubectl-fnrunner"},
		{URI: "https://downloads.example/r/" + windows, SHA256: sum(windows), Bin: "kubectl-fnrunner.exe"},
	}
	want[0].Selector.MatchLabels = platform{OS: "linux", Arch: "arm64"}
	want[1].Selector.MatchLabels = platform{OS: "windows", Arch: "amd64"}
	if diff := cmp.Diff(want, m.Spec.Platforms); diff != "" || m.Spec.Version != "v1.2.3" {
		t.Errorf("the version is %q, and the platforms (-want +got):\n%s", m.Spec.Version, diff)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	_, platformErr := parsePlatforms([]string{"linux/amd64", "macos/arm64"})
	_, noneErr := parsePlatforms(nil)
	for want, err := range map[string]error{
		`PLATFORMS: "macos/arm64"`: platformErr,
		`PLATFORMS: ""`:            noneErr,
		`not "1.2.3"`:              release{version: "1.2.3", baseURL: "https://a.example"}.check(),
		`not "v1.2"`:               release{version: "v1.2", baseURL: "https://a.example"}.check(),
		`BASE_URL: "a.example/r"`:  release{version: "v1.2.3", baseURL: "a.example/r"}.check(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %s", err, want)
		}
	}
}
