package script

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func TestTheScriptOfAConfig(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	dir := filepath.Join(root, "pkg")
	for name, text := range map[string]string{
		"outside.py": "outside", "pkg/f.py": "\ufeffsource", "pkg/requirements.txt": "a==1",
		"pkg/.git/config": "token", "pkg/empty.py": "",
	} {
		path := filepath.Join(root, name)
		if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(text), 0o600) != nil {
			t.Fatal("cannot write ", path)
		}
	}
	for link, target := range map[string]string{"out.py": "../outside.py", "config.py": ".git/config"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Skip("it needs symbolic links: ", err)
		}
	}
	for name, c := range map[string]struct {
		config  string
		want    Script
		wantErr string
	}{
		"inline": {config: "{source: s, dependencies: d}", want: Script{"source.py", []byte("s"), []byte("d")}},
		"files in a ConfigMap": {
			config: "{kind: ConfigMap, data: {sourceFile: f.py, dependenciesFile: requirements.txt}}",
			want:   Script{Name: "f.py", Source: []byte("source"), Dependencies: []byte("a==1")},
		},
		"sourceFile as a parameter": {config: "{source: s, sourceFile: no.py}", want: Script{"source.py", []byte("s"), []byte{}}},
		"no source":                 {config: "{a: b}", wantErr: "needs a script"},
		"a list of dependencies":    {config: "{source: s, dependencies: [a]}", wantErr: "write `dependencies: |`"},
		"too many dependencies":     {config: "{source: s, dependencies: " + strings.Repeat("a", 65<<10) + "}", wantErr: "64 KiB"},
		"a missing file":            {config: "{sourceFile: no.py}", wantErr: `sourceFile: there is no file "no.py"`},
		"missing dependencies":      {config: "{sourceFile: f.py, dependenciesFile: no}", wantErr: "dependenciesFile: there is no"},
		"a path that leaves":        {config: "{sourceFile: ../outside.py}", wantErr: "stays inside the package"},
		"a link that leaves":        {config: "{sourceFile: out.py}", wantErr: "stays inside the package"},
		"an absolute path":          {config: "{sourceFile: /f.py}", wantErr: "must be a relative path"},
		"a link to a hidden file":   {config: "{sourceFile: config.py}", wantErr: "is a hidden file"},
		"an empty file":             {config: "{sourceFile: empty.py}", wantErr: "must be a regular file, not empty"},
	} {
		t.Run(name, func(t *testing.T) {
			var got Script
			config, err := Embed(yaml.MustParse(c.config).YNode(), dir)
			if err == nil {
				got, _, err = fromConfig(Runtime{Name: python}, config)
			}
			if (err != nil) != (c.wantErr != "") || (err != nil && !strings.Contains(err.Error(), c.wantErr)) {
				t.Fatalf("got the error %v, want %q", err, c.wantErr)
			}
			if diff := cmp.Diff(c.want, got); err == nil && diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestLineEndingsDoNotChangeAScriptsPod(t *testing.T) {
	id := func(dependencies string) string {
		return EnvironmentOf(Runtime{Name: python}, WithKey(yaml.MustParse("source: s").YNode(), "dependencies", dependencies)).ID()
	}
	if id("a\nb") != id("\ufeffa\r\nb\r\n") || id("a\nb") == id("a\nc") {
		t.Errorf("got the IDs %s, %s and %s", id("a\nb"), id("\ufeffa\r\nb\r\n"), id("a\nc"))
	}
}

func TestOnlyTheInstallerSeesThePackageSecret(t *testing.T) {
	for name, c := range map[string]struct {
		policy   Policy
		wantArgs []string
	}{
		"by default":           {policy: Policy{Secret: "index"}, wantArgs: []string{"--only-binary=:all:"}},
		"with install scripts": {policy: Policy{Secret: "index", InstallScripts: true}, wantArgs: []string{}},
	} {
		t.Run(name, func(t *testing.T) {
			settings, err := c.policy.Shape(Environment{Runtime: Runtime{Name: python}, Dependencies: "a"}, podspec.Settings{})
			if err != nil {
				t.Fatal(err)
			}
			pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: templating.FunctionContainer}}}}
			settings.Edit(pod)
			got := map[string][]string{"args": pod.Spec.InitContainers[0].Command[3:]}
			for _, container := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
				for _, mount := range container.VolumeMounts {
					got[container.Name] = append(got[container.Name], mount.MountPath)
				}
			}
			want := map[string][]string{
				"args":                 c.wantArgs,
				"install-dependencies": {"/dependencies", "/tmp", "/package-registry"},
				"function":             {"/dependencies"},
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
