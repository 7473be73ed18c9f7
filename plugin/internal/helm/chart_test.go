//go:build unix

package helm

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// archiveOf returns a chart archive. Each regular file contains x.
func archiveOf(t *testing.T, headers ...tar.Header) string {
	t.Helper()
	var buffer bytes.Buffer
	zipped := gzip.NewWriter(&buffer)
	archive := tar.NewWriter(zipped)
	for _, header := range headers {
		if header.Typeflag == 0 && header.Size == 0 {
			header.Size = 1
		}
		check(t, archive.WriteHeader(&header))
		if header.Size == 1 {
			_, err := archive.Write([]byte("x"))
			check(t, err)
		}
	}
	_ = archive.Close() // This fails after a header that announces more than was written.
	check(t, zipped.Close())
	return buffer.String()
}

// fakeHelm acts as `helm pull --destination DIR …`, and records its other arguments.
const fakeHelm = `#!/bin/sh
dir=$3; shift 3; echo "$@" >pulled
case "$*" in
*absent) echo "chart not found" >&2; exit 1;;
*nothing) ;;
*) cp served.tgz "$dir/shop.tgz"; echo signed >"$dir/shop.tgz.prov";;
esac
`

func TestLoad(t *testing.T) {
	packed := archiveOf(t,
		tar.Header{Name: "any/pipeline/", Typeflag: tar.TypeDir},
		tar.Header{Name: "any/pipeline/Kptfile"},
		tar.Header{Name: `any\pipeline\sub\fn.yaml`},
		tar.Header{Name: "any/pipeline/../../escaped"},
		tar.Header{Name: "any/values.yaml"},
	)
	const unknown = "cannot read the pipelines of the chart "
	for name, c := range map[string]struct {
		args         string
		files, links map[string]string
		// want has the files of the pipeline.
		want    []string
		wantErr string
		pulled  string
	}{
		"a directory":           {args: "c", files: map[string]string{"c/pipeline/Kptfile": ""}, want: []string{"Kptfile"}},
		"no Kptfile":            {args: "c", files: map[string]string{"c/pipeline/notes": ""}},
		"a file named pipeline": {args: "c", files: map[string]string{"c/pipeline": ""}},
		"an archive":            {args: "c.tgz", files: map[string]string{"c.tgz": packed}, want: []string{"Kptfile", "sub/fn.yaml"}},
		"an archive with none":  {args: "c.tgz", files: map[string]string{"c.tgz": archiveOf(t, tar.Header{Name: "c/values.yaml"})}},
		"a remote chart": {
			args:   "shop --repo https://r.test --version 1 --set a=b --verify",
			files:  map[string]string{"served.tgz": packed},
			want:   []string{"Kptfile", "sub/fn.yaml"},
			pulled: "--repo=https://r.test --verify=true --version=1 -- shop\n",
		},
		"a folder of values beside a remote chart": {
			args:   "shop --repo https://r.test",
			files:  map[string]string{"served.tgz": packed, "shop/values.yaml": ""},
			want:   []string{"Kptfile", "sub/fn.yaml"},
			pulled: "--repo=https://r.test -- shop\n",
		},
		"two dependencies of one name": {
			args: "c",
			files: map[string]string{
				"c/Chart.yaml": "name: c", "c/charts/1/Chart.yaml": "name: d",
				"c/charts/2/Chart.yaml": "name: d", "c/charts/2/pipeline/Kptfile": "",
			},
			wantErr: unknown + `c: two of the dependencies of c are named "d", and one has a pipeline; keep only one in charts/`,
		},
		"a dependency's CRD that names the top chart": {
			args: "c",
			files: map[string]string{
				"c/Chart.yaml": "name: c", "c/charts/d/Chart.yaml": "name: d", "c/charts/d/pipeline/Kptfile": "",
				"c/charts/d/crds/a.yaml": "---\n# Source: c/templates/a.yaml\n",
			},
			wantErr: unknown + `c: crds/a.yaml in the dependency d has a "# Source: c/" comment, which hides it from that ` +
				"dependency's pipeline; remove the comment",
		},
		"a link within the chart": {
			args:  "c",
			files: map[string]string{"c/pipeline/Kptfile": "", "c/values.yaml": ""},
			links: map[string]string{"c/pipeline/v.yaml": "../values.yaml"},
			want:  []string{"Kptfile", "v.yaml"},
		},
		"a link that leaves the chart": {
			args:    "c",
			files:   map[string]string{"c/pipeline/Kptfile": "", "secret.yaml": ""},
			links:   map[string]string{"c/pipeline/s.yaml": "../../secret.yaml"},
			wantErr: unknown + "c: c/pipeline/s.yaml is a link that leaves the chart; put a copy there",
		},
		"a pipeline that is such a link": {
			args:    "c",
			files:   map[string]string{"c/Chart.yaml": "", "other/Kptfile": ""},
			links:   map[string]string{"c/pipeline": "../other"},
			wantErr: unknown + "c: c/pipeline is a link that leaves the chart; put a copy there",
		},
		"a link in an archive": {
			args:    "c.tgz",
			files:   map[string]string{"c.tgz": archiveOf(t, tar.Header{Name: "c/pipeline/l", Typeflag: tar.TypeSymlink, Linkname: "/"})},
			wantErr: unknown + "c.tgz: \"pipeline/l\" is not a regular file; pack the chart with `helm package`",
		},
		"a huge archive": {
			args:    "c.tgz",
			files:   map[string]string{"c.tgz": archiveOf(t, tar.Header{Name: "c/big", Size: maxUnpacked + 1})},
			wantErr: unknown + "c.tgz: it unpacks to more than 100 MiB",
		},
		"no archive": {
			args:    "c.tgz",
			files:   map[string]string{"c.tgz": "only some text"},
			wantErr: unknown + "c.tgz: gzip: invalid header",
		},
		"a failed pull": {
			args:    "absent",
			wantErr: unknown + "absent: helm pull: exit status 1: chart not found",
			pulled:  "-- absent\n",
		},
		"a pull with no result": {
			args:    "nothing",
			wantErr: unknown + "nothing: helm pull wrote no archive",
			pulled:  "-- nothing\n",
		},
		"both local and remote": {
			args:  "c --repo https://r.test",
			files: map[string]string{"c/Chart.yaml": ""},
			wantErr: unknown + "c: the versions of Helm differ on whether that is the local file " +
				"or the chart of --repo; run it in another directory",
		},
		"an unknown flag": {
			args:    "--newer c",
			wantErr: "fnrunner does not know whether --newer takes a value; write it as --newer=VALUE, or last",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			temp := t.TempDir()
			t.Setenv("TMPDIR", temp)
			check(t, os.WriteFile("helm", []byte(fakeHelm), 0o755))
			for name, content := range c.files {
				check(t, os.MkdirAll(filepath.Dir(name), 0o755))
				check(t, os.WriteFile(name, []byte(content), 0o644))
			}
			for name, target := range c.links {
				check(t, os.Symlink(target, name))
			}

			command, _ := Parse(strings.Fields("template " + c.args))
			loader := Loader{Helm: "./helm"}
			var gotErr string
			var got []string
			if chart, err := loader.Load(t.Context(), command); err != nil {
				gotErr = err.Error()
			} else if chart.Pipeline != "" {
				got = filesIn(t, chart.Pipeline)
			}
			loader.Close()

			pulled, _ := os.ReadFile("pulled") // It is absent if Helm was not run.
			gotAll := []string{fmt.Sprint(got), gotErr, string(pulled), fmt.Sprint(filesIn(t, temp))}
			if diff := cmp.Diff([]string{fmt.Sprint(c.want), c.wantErr, c.pulled, "[]"}, gotAll); diff != "" {
				t.Errorf("the pipeline's files, the error, the pull's arguments and the temporary files (-want +got):\n%s", diff)
			}
		})
	}
}

// pack returns a chart archive with these files below its top directory.
func pack(t *testing.T, files map[string]string) string {
	t.Helper()
	var buffer bytes.Buffer
	zipped := gzip.NewWriter(&buffer)
	archive := tar.NewWriter(zipped)
	for name, content := range files {
		check(t, archive.WriteHeader(&tar.Header{Name: "top/" + name, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		check(t, err)
	}
	check(t, archive.Close())
	check(t, zipped.Close())
	return buffer.String()
}

func TestLoadFindsThePipelinesOfDependencies(t *testing.T) {
	db := pack(t, map[string]string{"Chart.yaml": "name: db", "pipeline/Kptfile": "of db"})
	archive := filepath.Join(t.TempDir(), "site.tgz")
	check(t, os.WriteFile(archive, []byte(pack(t, map[string]string{
		"Chart.yaml":                          "name: site",
		"requirements.yaml":                   "dependencies: [{name: shop, alias: store}]",
		"charts/any/Chart.yaml":               "name: shop",
		"charts/any/pipeline/Kptfile":         "of shop",
		"charts/any/charts/db-1.0.0.tgz":      db,
		"charts/any/charts/db-1.0.0.tgz.prov": "signed",
		"charts/_ignored/pipeline/Kptfile":    "ignored",
	})), 0o644))
	var loader Loader
	defer loader.Close()
	command, _ := Parse([]string{"template", archive})
	chart, err := loader.Load(t.Context(), command)
	check(t, err)

	got := map[string]string{}
	var collect func(path string, chart *Chart)
	collect = func(path string, chart *Chart) {
		if chart.Pipeline != "" {
			text, err := os.ReadFile(filepath.Join(chart.Pipeline, "Kptfile"))
			check(t, err)
			got[path] = string(text)
		}
		for name, dependency := range chart.Dependencies {
			collect(path+"/"+name, dependency)
		}
	}
	collect("", chart)
	want := map[string]string{"/shop": "of shop", "/store": "of shop", "/shop/db": "of db", "/store/db": "of db"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func filesIn(t *testing.T, dir string) (names []string) {
	t.Helper()
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, name)
		}
		return err
	}))
	return names
}
