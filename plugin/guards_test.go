//go:build unix

package plugin_test

import (
	"os"
	"strings"
	"testing"
)

const emptier = "#!/bin/sh\ncat >/dev/null; echo '{apiVersion: config.kubernetes.io/v1, kind: ResourceList, items: []}'\n"

// remark is a function that exits with 0 and has one result.
func remark(result string) string { return strings.TrimSuffix(complain(result), "exit 1\n") }

func TestNothingVanishesUnasked(t *testing.T) {
	for name, c := range map[string]struct{ step, want string }{
		"everything":       {"{exec: ./empty}", "with no resources"},
		"all but Kptfile":  {"{exec: ./empty, selectors: [{kind: ConfigMap}]}", "with no resources"},
		"all but config":   {"{exec: ./empty, configPath: b.yaml, exclude: [{kind: Kptfile}]}", "with no resources"},
		"only the Kptfile": {"{exec: ./empty, selectors: [{kind: Kptfile}]}", "removes the Kptfile"},
	} {
		t.Run(name, func(t *testing.T) {
			pkg := files{
				"p/Kptfile": kptfile("p", "pipeline:\n  mutators: ["+c.step+"]\n"),
				"p/a.yaml":  colour("a", "red"),
				"p/b.yaml":  colour("b", "red"),
			}
			w := enter(t, pkg)
			w.write(files{"empty": emptier})
			for _, flag := range []string{"--keep-going", "--diff", "-o=unwrap", "-o=out"} {
				w.says(1, c.want, "render", "p", "--allow-exec", flag)
			}
			w.holds("p", pkg)
			w.says(0, "Deleted p/", "render", "p", "--allow-exec", "--allow-empty", "--quiet")
		})
	}
}

func TestEvalAndPostRenderRefuseAnEmptyResult(t *testing.T) {
	w := enter(t, files{
		"empty": emptier, "p/a.yaml": colour("a", "red"), "p/b.yaml": colour("b", "red"),
		"policy/Kptfile": kptfile("p", "pipeline:\n  mutators: [{exec: ./empty, selectors: [{kind: ConfigMap}]}]\n"),
	})
	w.stdin = colour("c", "red")
	for what, args := range map[string][]string{
		"the stream": {"eval", "-", "--exec", "./empty"},
		"the chart":  {"post-render", "--pipeline", "policy", "--allow-exec"},
	} {
		stdout, stderr := w.run(1, append(args, "-q")...)
		equal(t, stdout+stderr, "error: the result leaves "+what+" with no resources; if that is meant, pass --allow-empty\n")
		w.run(0, append(args, "--allow-empty")...)
	}
	w.says(1, `leaves package "p" with no resources`, "eval", "p", "--exec", "./empty")
	_, stderr := w.run(0, "eval", "p", "--exec", "./empty", "--match-name", "a", "-q")
	equal(t, stderr, "Deleted p/a.yaml\n")
}

func TestAGeneratorMayRefillAPackage(t *testing.T) {
	w := enter(t, files{
		"empty":    emptier,
		"fill":     "#!/bin/sh\ncat >/dev/null; printf '" + colour("new", "red") + "'\n",
		"p/a.yaml": colour("a", "red"),
		"p/Kptfile": kptfile("p", "pipeline:\n  mutators:\n"+
			"  - {exec: ./empty, selectors: [{kind: ConfigMap}]}\n  - {exec: ./fill, selectors: [{kind: ConfigMap}]}\n"),
	})
	w.says(0, "Deleted p/a.yaml", "render", "p", "--allow-exec")
}

func TestFailOn(t *testing.T) {
	w := enter(t, files{"p/a.yaml": colour("a", "red"), "p/Kptfile": kptfile("p", "pipeline:\n  validators: [{exec: ./fn}]\n")})
	for severity, statuses := range map[string][4]int{
		"error": {1, 1, 1, 0}, "critical": {1, 1, 1, 0}, "warning": {0, 0, 1, 0}, "info": {0, 0, 0, 0}, "null": {0, 0, 0, 0},
	} {
		w.write(files{"fn": remark("{message: hm, severity: " + severity + "}")})
		for i, flag := range []string{"--quiet", "--fail-on=error", "--fail-on=warning", "--fail-on=none"} {
			w.run(statuses[i], "eval", "p", "--exec", "./fn", flag)
			w.run(statuses[i], "render", "p", "--allow-exec", flag)
			w.run(statuses[i], "post-render", "--pipeline", "p", "--allow-exec", "--allow-empty", flag)
		}
	}
	w.write(files{"fn": complain("{message: hm, severity: info}")})
	w.run(1, "eval", "p", "--exec", "./fn", "--fail-on=none")
	w.says(1, "must be error, warning or none", "render", "--fail-on=info")
}

func TestQuietHidesNoWarning(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", ""), "p/template.yaml": "{{ a"})
	w.says(0, "Warning: ", "eval", "p", "--exec", "cat", "--skip-non-krm", "-q")
	w.says(0, "Warning: ", "render", "p", "--skip-non-krm", "-q")
}

func TestSaveRefusesToChooseBetweenSteps(t *testing.T) {
	pkg := files{"p/Kptfile": kptfile("p", "pipeline:\n  mutators:\n  - {exec: cat, name: a}\n  - {exec: cat, name: b}\n")}
	w := enter(t, pkg)
	w.says(1, "2 mutators of the Kptfile use it, on lines 7, 8", "eval", "p", "--exec", "cat", "-s", "-t", "mutator")
	w.holds("p", pkg)
}

func TestEveryFindingHasAPlaceInTheRepository(t *testing.T) {
	w := enter(t, files{
		".git/HEAD": "", "apps/p/a.yaml": colour("a", "red"), "apps/q/Kptfile": kptfile("q", ""),
		"apps/q/bad.yaml": "a: 1\nb: [\n", "apps/q/worse.yaml": "\n\n\tx",
		"apps/r/Kptfile": kptfile("r", ""), "apps/r/sub/Kptfile": kptfile("sub", "pipelin: {}\n"),
	})
	t.Chdir("apps")
	w.stdin = colour("c", "red")
	for command, want := range map[string][]string{
		"eval p --exec false":                      {"apps/p/a.yaml:1"},
		"eval - --exec false":                      {"stdin:1"},
		"eval absent --exec cat":                   {"apps/absent:1"},
		"eval p --exec cat --fn-config q/bad.yaml": {"apps/q/bad.yaml:2"},
		"eval q --exec cat":                        {"apps/q/bad.yaml:2", "apps/q/worse.yaml:3"},
		"render q":                                 {"apps/q/bad.yaml:2", "apps/q/worse.yaml:3"},
		"render r":                                 {"apps/r/sub/Kptfile:1"},
	} {
		w.run(1, append(strings.Fields(command), "--sarif", "../f.sarif")...)
		var places []string
		for _, finding := range w.sarifFindings("../f.sarif") {
			places = append(places, strings.Fields(finding)[0])
		}
		equal(t, places, want)
	}
}

func TestReportsInsideTheOutputDirectory(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", ""), "p/a.yaml": colour("a", "red")})
	w.run(0, "render", "p", "-o", "out", "--results-dir", "out/r", "--sarif", "out/s/f.sarif")
	equal(t, w.read("out/a.yaml"), colour("a", "red"))
	equal(t, strings.Contains(w.read("out/r/results.yaml"), "exitCode: 0"), true)
	equal(t, len(w.sarifFindings("out/s/f.sarif")), 0)
}

func TestLinksToDevicesAreRefused(t *testing.T) {
	for _, name := range []string{"p/.krmignore", "p/.fnrunner-journal", "f.sarif"} {
		w := enter(t, files{"p/a.yaml": colour("a", "red")})
		w.must(os.Symlink("/dev/zero", name))
		w.says(1, name, "eval", "p", "--exec", "cat", "--sarif", "f.sarif")
	}
}

// The journal is one that a killed command of the last release left, after it had replaced a.yaml.
func TestAJournalOfTheLastReleaseIsAppliedOnRequest(t *testing.T) {
	journal, err := os.ReadFile("../test/compat/released/journal.tar")
	equal(t, err, nil)
	half := files{"p/.fnrunner-journal": string(journal), "p/a.yaml": colour("a", "blue"), "p/b.yaml": colour("b", "red")}
	w := enter(t, half)
	for _, command := range []string{"eval p --exec cat", "eval p --exec cat --diff", "source p"} {
		stdout, stderr := w.run(1, strings.Fields(command)...)
		equal(t, stdout, "")
		equal(t, strings.Contains(stderr, `"p/a.yaml", which it would replace`), true)
	}
	w.holds("p", half)
	w.says(0, "restored 1 file(s)", "recover", "p")
	w.holds("p", files{"p/a.yaml": colour("a", "red"), "p/b.yaml": colour("b", "red")})
	w.says(1, "there is no p/.fnrunner-journal", "recover", "p")
}

func TestAGeneratorIsToldToReturnItsInput(t *testing.T) {
	for _, command := range []string{
		"render p --allow-exec",
		"render some --allow-exec",
		"render none --policy some --allow-exec",
		"eval p --exec ./fn",
		"eval p --exec ./fn --match-name a",
		"eval plain --exec ./fn",
		"eval - --exec ./fn",
		"post-render --pipeline some --allow-exec",
	} {
		t.Run(command, func(t *testing.T) {
			all := files{
				"fn":           "#!/bin/sh\ncat >/dev/null; printf '" + colour("new", "red") + "'\n",
				"p/Kptfile":    mutators("{exec: ./fn, configPath: c.yaml}"),
				"p/c.yaml":     colour("c", "red"),
				"some/Kptfile": mutators("{exec: ./fn, selectors: [{name: a}]}"),
				"none/Kptfile": kptfile("none", ""),
			}
			for _, dir := range []string{"p", "some", "none", "plain"} {
				all[dir+"/a.yaml"] = colour("a", "red")
				all[dir+"/b.yaml"] = colour("b", "red")
			}
			w := enter(t, all)
			w.stdin = colour("a", "red")
			args := append(strings.Fields(command), "--quiet")
			stdout, stderr := w.run(1, args...)
			equal(t, stdout, "")
			equal(t, strings.Contains(stderr, "a generator must return its input too"), true)
			equal(t, strings.Contains(stderr, "--allow-empty"), false)
			for name, text := range all {
				equal(t, w.read(name), text)
			}
			w.run(0, append(args, "--allow-empty")...)
		})
	}
}

func TestAKptfileThatLostItsPathIsNotCalledRemoved(t *testing.T) {
	w := enter(t, files{
		"fn":        "#!/bin/sh\ncat >/dev/null; printf '" + kptfile("p", "") + "---\n" + colour("a", "red") + "'\n",
		"p/Kptfile": kptfile("p", ""),
		"p/a.yaml":  colour("a", "red"),
	})
	_, stderr := w.run(1, "eval", "p", "--exec", "./fn", "--quiet")
	equal(t, strings.Contains(stderr, "must keep each item's metadata.annotations"), true)
	equal(t, strings.Contains(stderr, "--allow-empty"), false)
}
