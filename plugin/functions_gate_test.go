//go:build unix

package plugin_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"
)

// gatePolicy fails for a top-level ConfigMap whose name is "forbidden", unless it is marked as local config.
// So, like most real validators, it misses a resource that is nested or marked.
const gatePolicy = `#!/bin/sh
input=$(cat); echo "$input"
echo "$input" | awk '/^- /{ n++ } /^    name: forbidden$/{ bad[n]=1 } /local-config/{ local[n]=1 }
  END { for (i in bad) if (!local[i]) exit 1 }' || { echo "the policy refuses it" >&2; exit 1; }
`

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// disguise returns a ConfigMap of that name, in one of the forms that kubectl, kustomize or Helm would deploy.
func disguise(random *rand.Rand, name string) string {
	text := thing("ConfigMap", name, pick(random, "",
		"  annotations:\n    config.kubernetes.io/local-config: 'true'\n",
		"  annotations:\n    helm.sh/hook: pre-install\n",
		"  annotations:\n    postrenderer.helm.sh/postrender-filename: site/templates/a.yaml\n",
		"  annotations:\n    config.kubernetes.io/path: ../Kptfile\n"))
	for range random.IntN(3) {
		head := pick(random, "apiVersion: v1\nkind: List\n", thing("List", "all", ""), thing("ConfigMapList", "all", ""),
			thing("List", "all", "  annotations: {helm.sh/hook: pre-delete}\n"))
		text = head + "items:\n- " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  ") + "\n"
	}
	return text
}

// policyFiles returns a policy whose validator is in its root package or in a subpackage.
func policyFiles(random *rand.Rand, step string) files {
	validators := "pipeline: {validators: [" + step + "]}\n"
	return pick(random,
		files{"policy/Kptfile": kptfile("policy", validators)},
		files{"policy/Kptfile": kptfile("policy", ""), "policy/security/Kptfile": kptfile("security", validators)})
}

// generateRepository returns packages, and one resource of that name in or beside them, which a .krmignore may list.
func generateRepository(random *rand.Rand, name string) files {
	content := policyFiles(random, "{exec: ./judge}")
	content["judge"] = gatePolicy
	packages := []string{"apps/a", "apps/a/sub", "apps/team/b"}
	for _, dir := range packages {
		content[dir+"/Kptfile"] = kptfile(path.Base(dir), "")
		content[dir+"/plain.yaml"] = colour(path.Base(dir), "red")
	}
	holder := pick(random, pick(random, packages...), pick(random, ".", "apps", "apps/team", "overlays/prod"))
	file := path.Join(holder, pick(random, "x.yaml", "deep/x.yml", ".hidden/x.yaml"))
	content[file] = disguise(random, name)
	// The .krmignore is in any directory above the file, and lists any element of the path below it.
	elements := strings.Split(file, "/")
	if at := random.IntN(len(elements) + 1); at < len(elements) {
		content[path.Join(path.Join(elements[:at]...), ".krmignore")] = pick(random, elements[at:]...) + "\n"
	}
	return content
}

func TestNoRepositoryHidesAResourceFromThePolicy(t *testing.T) {
	for seed := range uint64(40) {
		for name, status := range map[string]int{"forbidden": 1, "allowed": 0} {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				content := generateRepository(rand.New(rand.NewPCG(seed, 0)), name)
				w := enter(t, content)
				got := w.runAs("kubectl-fnrunner", "render", "-R", "--policy", "policy", "--allow-exec", "--diff")
				if got.Status != status || strings.Contains(got.Stderr, "the policy refuses it") != (status == 1) {
					t.Errorf("got %+v, want the status %d for\n%q", got, status, content)
				}
			})
		}
	}
}

func TestThePolicyJudgesManifestsInNoPackage(t *testing.T) {
	w := enterCheckout(t)
	render := func(more string) []string {
		return strings.Fields("render -R --policy policy --allow-exec --keep-going --drop-local-config -o out " + more)
	}
	// The output of an earlier run is about to be replaced, so it is not judged.
	w.write(files{"out/apps/a/cm.yaml": colour("forbidden", "blue")})
	w.run(0, render("--overwrite")...)
	w.must(os.RemoveAll("out"))

	w.write(files{"spare/new.yaml": colour("forbidden", "blue")})
	for _, args := range []string{"--overwrite", "--overwrite --changed-since main", "spare/new.yaml"} {
		w.says(1, "the policy refuses it", render(args)...)
	}
	w.says(1, "[FAIL] . (outside the packages): 1 step(s) failed", render("--overwrite")...)
	w.run(0, render("apps")...)
}

func TestChangedSinceWritesTheOutputThatIsMissing(t *testing.T) {
	for name, out := range map[string]string{"a new directory": "out", "one outside the checkout": t.TempDir()} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, files{"p/Kptfile": kptfile("p", ""), "p/a.yaml": colour("a", "red")})
			for _, args := range []string{"init", "add .", "commit -m base"} {
				w.runGit(strings.Fields(args)...)
			}
			render := []string{"render", "-R", "p", "--changed-since", "HEAD", "-o", out, "--overwrite"}
			w.run(0, render...)
			equal(t, w.read(out+"/p/a.yaml"), colour("a", "red"))
			w.write(files{out + "/p/a.yaml": colour("a", "edited")})
			w.run(0, render...)
			equal(t, w.read(out+"/p/a.yaml"), colour("a", "red"))
		})
	}
}

// generateHelmLine returns a `helm template` with flags before and after its verb and its chart.
func generateHelmLine(random *rand.Rand) []string {
	global := func() string {
		return pick(random, "", "--debug", "--logtostderr", "--v 4", "-v=4", "-n template", "--namespace=x", "--skip-headers")
	}
	local := func() string { return pick(random, global(), "--include-crds", "-f install", "--set a=b", "-g") }
	words := []string{"helm", global(), global(), "template", local(), "r", local(), "chart", local()}
	return strings.Fields(strings.Join(words, " "))
}

func TestNoHelmCommandHidesAResourceFromAPipeline(t *testing.T) {
	w := enterCluster(t, nil)
	w.registry.Push("judge:v1.0.0", gatePolicy)
	const step = "{image: 'judge:v1.0.0'}"
	for seed := range uint64(16) {
		for name, status := range map[string]int{"forbidden": 1, "allowed": 0} {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				t.Chdir(t.TempDir())
				w := workspace{T: t}
				w.write(files{
					"chart/Chart.yaml":                         "{name: site, dependencies: [{name: shop, alias: store}]}",
					"chart/charts/any/Chart.yaml":              "name: shop",
					"chart/charts/any/charts/inner/Chart.yaml": "name: db",
				})
				// The validator belongs to the operator, or to one of the charts that hold the resource.
				owner := pick(random, "policy", "chart/pipeline", "chart/charts/any/pipeline", "chart/charts/any/charts/inner/pipeline")
				for file, text := range policyFiles(random, step) {
					w.write(files{owner + strings.TrimPrefix(file, "policy"): text})
				}
				if owner == "policy" {
					t.Setenv("FNRUNNER_HELM_PIPELINE", owner)
				}
				source := "---\n# Source: site/charts/" + pick(random, "shop", "store") + "/charts/db/" +
					pick(random, "templates/a.yaml\n", "crds/a.yaml\n---\n", "crds/a.yaml\n---\n# Source: upstream/templates/a.yaml\n",
						"crds/a.yaml\n"+colour("first", "red")+"---\n")
				printed := "---\n# Source: site/templates/a.yaml\n" + colour("top", "red") + source + disguise(random, name)
				w.useFakeHelm(printed)

				args := generateHelmLine(random)
				got := w.runAs(args...)
				isRefused := got.Stdout == "" && strings.Contains(got.Stderr, "the policy refuses it")
				if got.Status != status || isRefused != (status == 1) {
					t.Errorf("%q with a pipeline in %s: got %+v, want the status %d for\n%s", args, owner, got, status, printed)
				}
			})
		}
	}
}

func (w workspace) runGit(args ...string) {
	w.Helper()
	cmd := exec.CommandContext(w.Context(), "git", append([]string{"-c", "user.name=a", "-c", "user.email=a@a.test"}, args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_GLOBAL=/dev/null"}
	if out, err := cmd.CombinedOutput(); err != nil {
		w.Fatalf("git %q: %v\n%s", args, err, out)
	}
}

// enterCheckout commits rendered packages to the branch main, and then starts another branch.
func enterCheckout(t *testing.T) workspace {
	content := files{
		"judge": gatePolicy, "paint": "#!/bin/sh\nsed 's/colour: red/colour: blue/'\n",
		"policy/Kptfile": kptfile("policy", "pipeline: {validators: [{exec: ./judge}]}\n"),
		"common/c.yaml":  colour("common", "blue"), "spare/red.yaml": colour("spare", "red"),
	}
	for _, dir := range []string{"apps/a", "apps/a/sub", "apps/b", "apps/é c"} {
		content[dir+"/Kptfile"] = kptfile("p", "pipeline: {mutators: [{exec: ./paint}]}\n")
		content[dir+"/cm.yaml"] = colour("cm", "blue")
	}
	w := enter(t, content)
	w.must(os.Symlink("../../common/c.yaml", "apps/b/linked.yaml"))
	w.runGit("init", "--initial-branch=main")
	w.runGit("add", ".")
	w.runGit("commit", "--message=base")
	w.runGit("checkout", "-b", "change")
	return w
}

func TestChangedSinceGivesTheVerdictOfAFullRun(t *testing.T) {
	edits := map[string]func(w workspace, dir string){
		"drift":            func(w workspace, dir string) { w.write(files{dir + "/cm.yaml": colour("cm", "red")}) },
		"a violation":      func(w workspace, dir string) { w.write(files{dir + "/new.yaml": colour("forbidden", "blue")}) },
		"a new package":    func(w workspace, dir string) { w.write(files{dir + "2/Kptfile": "broken: ["}) },
		"a link's target":  func(w workspace, _ string) { w.write(files{"common/c.yaml": colour("forbidden", "blue")}) },
		"a deleted target": func(w workspace, _ string) { w.must(os.RemoveAll("common/c.yaml")) },
		"a rename":         func(_ workspace, dir string) { _ = os.Rename("spare/red.yaml", dir+"/red.yaml") },
		"the policy": func(w workspace, _ string) {
			w.write(files{"policy/Kptfile": kptfile("policy", "pipeline: {validators: [{exec: 'false'}]}\n")})
		},
	}
	names := slices.Sorted(maps.Keys(edits))
	for seed := range uint64(2 * len(names)) {
		t.Run(fmt.Sprint(names[int(seed)%len(names)], " ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			w := enterCheckout(t)
			for _, name := range []string{names[int(seed)%len(names)], pick(random, names...)}[:1+int(seed)/len(names)] {
				edits[name](w, pick(random, "apps/a", "apps/a/sub", "apps/b", "apps/é c"))
				for _, args := range [][]string{{"add", "."}, {"commit", "--allow-empty", "--message=edit"}}[:random.IntN(3)] {
					w.runGit(args...)
				}
			}
			render := func(more ...string) (exchange, []string) {
				args := strings.Fields("kubectl-fnrunner render -R --policy policy --allow-exec --keep-going -q " +
					"--diff --detailed-exit-code --sarif .git/f.sarif")
				got := w.runAs(append(args, more...)...)
				got.Stderr, _, _ = strings.Cut(got.Stderr, "Summary: ")
				return got, w.sarifFindings(".git/f.sarif")
			}
			want, wantFindings := render()
			got, gotFindings := render("--changed-since", "main")
			equal(t, want.Status != 0, true)
			equal(t, got, want)
			equal(t, gotFindings, wantFindings)
		})
	}
}

func TestChangedSinceRendersWhatGitCannotVouchFor(t *testing.T) {
	const digest = "@sha256:0000000000000000000000000000000000000000000000000000000000000000"
	// The condition keeps the step from needing a cluster.
	withStep := func(fields string) string {
		return kptfile("p", "pipeline:\n  validators:\n  - {when: 'false', "+fields+"}\n")
	}
	outside := t.TempDir()
	workspace{T: t}.write(files{outside + "/cm.yaml": colour("a", "red"), outside + "/Kptfile": withStep("image: 'a:v1.0.0'")})
	for name, c := range map[string]struct {
		// content, links and then git make the commit. No file changes after it.
		content, links files
		git            []string
		flags          string
		isSkipped      bool
	}{
		"a full version":         {isSkipped: true},
		"a tag with a digest":    {content: files{"p/Kptfile": withStep("image: 'a:v1" + digest + "'")}, isSkipped: true},
		"a tag field":            {content: files{"p/Kptfile": withStep("image: a, tag: v1.0.0")}, isSkipped: true},
		"an ignored file beside": {content: files{".gitignore": "bin", "bin/a.yaml": ""}, isSkipped: true},

		"an ignored file":         {content: files{".gitignore": "a.yaml", "p/a.yaml": ""}},
		"an ignored directory":    {content: files{"p/.gitignore": "gen/", "p/gen/deep/a.yaml": ""}},
		"a link to such a file":   {content: files{".gitignore": "/a.yaml", "a.yaml": ""}, links: files{"p/a.yaml": "../a.yaml"}},
		"a link that leads out":   {links: files{"p/a.yaml": outside + "/cm.yaml"}},
		"a file assumed the same": {git: []string{"update-index --assume-unchanged p/Kptfile"}},
		"a file that git skips":   {git: []string{"update-index --skip-worktree p/Kptfile"}},
		"an ignored file in a submodule": {
			content: files{"p/m/.gitignore": "a.yaml", "p/m/a.yaml": ""},
			git:     []string{"rm -r --cached p/m", "-C p/m init", "-C p/m add .", "-C p/m commit -m m", "add p/m"},
		},
		"a floating tag":            {content: files{"p/Kptfile": withStep("image: 'a:v1'")}},
		"no tag":                    {content: files{"p/Kptfile": withStep("image: a")}},
		"a tag field over a digest": {content: files{"p/Kptfile": withStep("image: 'a" + digest + "', tag: dev")}},
		"one in a subpackage":       {content: files{"p/sub/Kptfile": withStep("image: 'a:dev'")}},
		"one behind an alias": {
			content: files{"p/Kptfile": kptfile("p", "info: {site: &i a}\npipeline: {mutators: [{image: *i, when: 'false'}]}\n")},
		},
		"one in the policy": {content: files{"policy/Kptfile": withStep("image: a")}, flags: "--policy policy"},
		"an ignored policy": {
			content: files{".gitignore": "policy", "policy/Kptfile": withStep("image: 'a:v1.0.0'")}, flags: "--policy policy",
		},
		"a policy outside":       {flags: "--policy " + outside},
		"a pod template outside": {content: files{outside + "/spec": "nodeName: a"}, flags: "--pod-spec " + outside + "/spec"},
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, files{"p/Kptfile": withStep("image: 'a:v1.0.0'")})
			w.write(c.content)
			for link, target := range c.links {
				w.must(os.Symlink(target, link))
			}
			for _, args := range slices.Concat([]string{"init", "add ."}, c.git, []string{"commit -m base"}) {
				w.runGit(strings.Fields(args)...)
			}
			got := w.runAs(strings.Fields("kubectl-fnrunner render -R --diff --changed-since HEAD " + c.flags)...)
			if isSkipped := strings.Contains(got.Stderr, "There is no package to render."); isSkipped != c.isSkipped ||
				strings.Contains(got.Stderr, `Package "p`) == isSkipped {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestOnlyChangedPackagesAreRendered(t *testing.T) {
	w := enterCheckout(t)
	render := strings.Fields("render -R --policy policy --allow-exec --keep-going --diff")
	w.says(0, "There is no package to render.", append(render, "--changed-since=main")...)

	// A commit that main has gained since is not this branch's change.
	w.runGit("checkout", "main")
	w.write(files{"apps/b/cm.yaml": colour("cm", "green")})
	w.runGit("commit", "--all", "--message=later")
	w.runGit("checkout", "change")
	w.write(files{"apps/a/sub/cm.yaml": colour("cm", "red")})
	t.Setenv("GIT_DIR", "absent") // A hook's variables do not matter.
	for _, args := range []string{"--changed-since=main", "apps/a/sub/cm.yaml apps/a/cm.yaml judge"} {
		w.says(0, "[CHANGED] apps/a: 1 file(s)\nSummary: 0 passed, 1 changed", append(render, strings.Fields(args)...)...)
	}
	w.says(0, "Summary: 2 passed, 1 changed", append(render, "policy/Kptfile")...)

	w.says(1, "cannot find the merge base of absent and HEAD", append(render, "--changed-since=absent")...)
	w.says(1, "cannot find the merge base of --all and HEAD", append(render, "--changed-since=--all")...)
	w.says(1, "--changed-since is empty", append(render, "--changed-since=")...)
	w.says(1, "--policy is empty", append(render, "--policy=")...)
	w.says(1, "must be in one git checkout", append(render, "--changed-since=main", t.TempDir())...)
	w.says(1, "--changed-since needs --recursive", "render", "apps/a", "--changed-since=main")
}

func TestOverwriteKeepsRenderedManifestsCurrent(t *testing.T) {
	for name, command := range map[string]string{
		"render": "render p --drop-local-config -o out", "eval": "eval - --exec cat -o out", "sink": "sink out",
	} {
		t.Run(name, func(t *testing.T) {
			stale := files{"out/a.yaml": colour("a", "red"), "out/gone.yaml": colour("gone", "red"), "out/README": "mine"}
			w := enter(t, files{"q/a.yaml": colour("a", "blue"), "p/a.yaml": colour("a", "blue"), "p/Kptfile": kptfile("p", "")})
			w.write(stale)
			w.stdin, _ = w.run(0, "source", "q")
			w.says(1, "already exists", strings.Fields(command)...)
			check := strings.Fields(command + " --overwrite --diff --detailed-exit-code --sarif f.sarif")

			w.says(2, "+++ b/out/a.yaml", check...)
			w.holds("out", stale)
			equal(t, len(w.sarifFindings("f.sarif")), 2)

			w.says(0, "Deleted out/gone.yaml", strings.Fields(command+" --overwrite")...)
			w.holds("out", files{"out/a.yaml": colour("a", "blue"), "out/README": "mine"})
			w.says(0, "Nothing would change.", check...)
		})
	}
}

func TestOverwriteRefusesToDeleteByMistake(t *testing.T) {
	content := files{"p/Kptfile": kptfile("p", ""), "policy/Kptfile": kptfile("policy", ""), "out/a.yaml": colour("a", "red")}
	w := enter(t, content)
	w.stdin = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: []\n"
	for command, want := range map[string]string{
		"render p --overwrite":                           "--overwrite needs -o DIR",
		"render p -o . --overwrite":                      "overlaps",
		"eval p --exec cat -o p/out --overwrite":         "overlaps",
		"render p --policy policy -o policy --overwrite": "overlaps",
		"render p -o out --overwrite --results-dir out":  "overlaps",
		"sink out --overwrite":                           "every manifest would be deleted",
		"render -R p/Kptfile -o out --overwrite":         "it needs whole directories and not p/Kptfile",
		"render out/a.yaml":                              "out/a.yaml is in no package",
		"sink out --diff":                                "--diff needs --overwrite",
	} {
		w.says(1, want, strings.Fields(command)...)
	}
	w.holds(".", content)
	w.says(0, "Deleted out/a.yaml", "sink", "out", "--overwrite", "--allow-empty")
}

func TestChangedSinceSeesALinkToAnotherPolicy(t *testing.T) {
	w := enter(t, files{
		"p/Kptfile":             kptfile("p", ""),
		"lax/policy/Kptfile":    kptfile("policy", "pipeline: {validators: [{exec: cat}]}\n"),
		"strict/policy/Kptfile": kptfile("policy", "pipeline: {validators: [{exec: 'false'}]}\n"),
	})
	w.must(os.Symlink("lax", "current"))
	for _, args := range []string{"init", "add .", "commit -m base"} {
		w.runGit(strings.Fields(args)...)
	}
	w.must(os.Remove("current"))
	w.must(os.Symlink("strict", "current"))
	// Without --allow-exec, a package that is rendered fails at the policy's step.
	w.says(1, `the local command "false"`, strings.Fields("render -R p --policy current/policy --changed-since HEAD")...)
}
