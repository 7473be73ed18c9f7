//go:build unix

package plugin_test

import (
	"bufio"
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

func (w workspace) digestInRegistry(image string) string {
	w.Helper()
	ref, err := name.ParseReference(image)
	w.must(err)
	descriptor, err := remote.Head(ref)
	w.must(err)
	return descriptor.Digest.String()
}

func TestImagesListsCopiesAndPins(t *testing.T) {
	source := testcluster.NewRegistry(t)
	mirror := testcluster.NewRegistry(t)
	for _, image := range []string{"a:v1.0.0", "a:v1.1.0", "a:v2.0.0", "b:dev"} {
		source.Push(image, "echo "+image)
	}
	const steps = "pipeline:\n  mutators:\n  - exec: cat\n"
	w := enter(t, files{
		"p/Kptfile": kptfile("p", steps+"  - image: a # ours\n    tag: '^1' # not 2\n"),
		"q/Kptfile": kptfile("q", steps+"  - image: b:dev\n"),
	})
	t.Setenv("KPT_IMAGE_PREFIX", source.Prefix())
	a := source.Prefix() + "/a:v1.1.0"
	b := source.Prefix() + "/b:dev"

	stdout, _ := w.run(0, "images")
	equal(t, stdout, a+"\n"+b+"\n")

	w.says(1, "must be REGISTRY[/PATH]", "images", "--copy-to", "https://r.test")
	rules, _ := w.run(0, "images", "p", "--copy-to", mirror.Prefix())
	copied := mirror.Prefix() + "/" + strings.ReplaceAll(source.Prefix(), ":", "-") + "/a"
	equal(t, rules, source.Prefix()+"/a="+copied+"\n")
	equal(t, w.digestInRegistry(copied+":v1.1.0"), w.digestInRegistry(a))

	pinned := files{
		"p/Kptfile": kptfile("p", steps+"  # not 2\n  - image: a:v1.1.0@"+w.digestInRegistry(a)+" # ours\n"),
		"q/Kptfile": kptfile("q", steps+"  - image: b:dev@"+w.digestInRegistry(b)+"\n"),
	}
	w.says(0, "Pinned the images in q/Kptfile", "images", "--pin")
	w.holds(".", pinned)

	_, stderr := w.run(0, "images", "--pin")
	equal(t, stderr, "")
	w.holds(".", pinned)
}

func TestPinFailsForEveryTagThatNamesAnotherDigest(t *testing.T) {
	source := testcluster.NewRegistry(t)
	source.Push("a:v1", "echo old")
	w := enter(t, nil)
	t.Setenv("KPT_IMAGE_PREFIX", source.Prefix())
	old := w.digestInRegistry(source.Prefix() + "/a:v1")
	pinnedAs := func(image string) files {
		return files{"p/Kptfile": kptfile("p", "pipeline: {mutators: [{image: '"+image+"@"+old+"'}]}\n")}
	}
	for _, tag := range []string{"v2", "2.1", "v2.1.0", "stable", "2027-01-02"} {
		source.Push("a:"+tag, "echo new")
		w.write(pinnedAs("a:" + tag))
		w.says(1, "the step a:"+tag+" runs "+old, "images", "--pin")
		w.holds(".", pinnedAs("a:"+tag))
	}
	w.write(pinnedAs("a")) // This follows the error's second remedy.
	w.run(0, "images", "--pin")
	w.holds(".", pinnedAs("a"))
}

func TestPinChecksVersionsAndUpdates(t *testing.T) {
	source := testcluster.NewRegistry(t)
	w := enter(t, nil)
	t.Setenv("KPT_IMAGE_PREFIX", source.Prefix())
	digests := map[string]string{}
	for _, tag := range []string{"v1.0.0", "v2.0.0-rc.1", "dev"} {
		source.Push("a:"+tag, "echo "+tag)
		digests[tag] = w.digestInRegistry(source.Prefix() + "/a:" + tag)
	}
	old := digests["v1.0.0"]
	pinnedTo := func(version, dev string) files {
		return files{"p/Kptfile": kptfile("p", "pipeline:\n  mutators:\n  - image: a:v2.0.0-rc.1@"+version+"\n  - image: a:dev@"+dev+
			"\n  - image: a@"+old+"\n  - image: a:v1.0.0@"+old+"\n")}
	}
	w.write(pinnedTo(old, old))

	w.says(1, "the step a:v2.0.0-rc.1 runs "+old+", but the tag points to "+digests["v2.0.0-rc.1"], "images", "--pin")
	w.says(1, "--update and --diff need --pin", "images", "--update")
	diff, stderr := w.run(0, "images", "--pin", "--update", "--diff")
	equal(t, stderr, "a:v2.0.0-rc.1 has moved from "+old+" to "+digests["v2.0.0-rc.1"]+
		"\na:dev has moved from "+old+" to "+digests["dev"]+"\n")
	equal(t, regexp.MustCompile(`(?m)^\+.*`).FindAllString(diff, -1),
		[]string{"+++ b/p/Kptfile", "+  - image: a:v2.0.0-rc.1@" + digests["v2.0.0-rc.1"], "+  - image: a:dev@" + digests["dev"]})
	w.holds(".", pinnedTo(old, old))

	w.run(0, "images", "--pin", "--update")
	w.holds(".", pinnedTo(digests["v2.0.0-rc.1"], digests["dev"]))
}

func TestPinWritesAllKptfilesOrNone(t *testing.T) {
	source := testcluster.NewRegistry(t)
	source.Push("a:dev", "cat")
	packages := files{
		"p/Kptfile": kptfile("p", "pipeline: {mutators: [{image: 'a:dev'}]}\n"),
		"q/Kptfile": kptfile("q", "pipeline: {mutators: [{image: 'absent:dev'}]}\n"),
	}
	w := enter(t, packages)
	t.Setenv("KPT_IMAGE_PREFIX", source.Prefix())
	w.says(1, "q/Kptfile", "images", "--pin")
	w.holds(".", packages)
}

func TestDiffOfStdinAndOfOddFiles(t *testing.T) {
	const hunk = "@@ -2,4 +2,4 @@\n kind: A\n metadata:\n   name: a\n-v: red\n+v: blue\n"
	resource := thing("A", "a", "v: red\n")
	utf16 := "\xff\xfe"
	for _, char := range resource {
		utf16 += string(char) + "\x00"
	}
	for name, c := range map[string]struct{ source, from, to string }{
		"stdin":             {source: "-", from: "a/stdin", to: "b/stdin"},
		"UTF-16":            {source: "wide", from: "a/a.yaml", to: "b/a.yaml"},
		"a quote in a name": {source: "odd", from: `"a/\042.yaml"`, to: `"b/\042.yaml"`},
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, files{"wide/a.yaml": utf16, `odd/".yaml`: resource})
			w.stdin = resource
			stdout, _ := w.run(2, "eval", c.source, "--exec", "sed s/red/blue/", "--diff", "--detailed-exit-code")
			equal(t, stdout, "diff "+c.from+" "+c.to+"\n--- "+c.from+"\n+++ "+c.to+"\n"+hunk)
			w.says(0, "Nothing would change.", "eval", c.source, "--exec", "cat", "--diff", "--exit-code")
		})
	}
}

func TestSaveWithAnOutputChangesOnlyTheKptfileInTheSource(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", ""), "p/a.yaml": colour("a", "red")})
	w.run(0, "eval", "p", "--exec", "sed s/red/blue/", "-s", "-t", "mutator", "-o", "out")
	saved := kptfile("p", "pipeline:\n  mutators:\n  - exec: sed s/red/blue/\n")
	w.holds("p", files{"p/Kptfile": saved, "p/a.yaml": colour("a", "red")})
	w.holds("out", files{"out/Kptfile": kptfile("p", ""), "out/a.yaml": colour("a", "blue")})
}

func TestScriptFlagsAreCheckedBeforeAnyPodStarts(t *testing.T) {
	for args, want := range map[string]string{
		"--exec cat --runtime node":                           "need a --script",
		"--script p/fn.py --script-ref main":                  "--script-ref needs a --script-repo",
		"--script p/empty.py":                                 "--script: p/empty.py is empty",
		"--script p/fn.py --dependencies absent.txt":          "--dependencies: ",
		"--script p/fn.py -s -t mutator -- source=x":          `the key "source" is part of the script`,
		"--script p/fn.py --dependencies r.txt -s -t mutator": "--save needs r.txt inside the package",
	} {
		t.Run(args, func(t *testing.T) {
			w := enter(t, files{"p/Kptfile": kptfile("p", ""), "p/fn.py": "pass\n", "p/empty.py": "", "r.txt": "six\n"})
			w.says(1, want, strings.Fields("eval p "+args)...)
		})
	}
}

func TestWatchRunsAgainAfterEachChange(t *testing.T) {
	for _, command := range []string{"eval p --exec ./fn", "render p --allow-exec"} {
		t.Run(command, func(t *testing.T) {
			hung := t.TempDir() + "/hung"
			script := "#!/bin/sh\nin=$(cat); case $in in *endless*) touch " + hung + "; exec sleep 600;; esac\n" +
				"echo \"$in\" | sed 's/colour: .*/&dish/'\n"
			w := enter(t, files{"p/a.yaml": colour("a", "red"), "fn": script})
			dir, err := os.Getwd()
			w.must(err)
			w.write(files{"p/Kptfile": kptfile("p", "pipeline: {mutators: [{exec: "+dir+"/fn}]}\n")})
			ctx, stop := context.WithTimeout(t.Context(), time.Minute)
			defer stop()
			reader, writer := io.Pipe()
			go func() {
				args := strings.Fields("kubectl-fnrunner " + command + " --watch --sarif p/findings.txt")
				plugin.Run(ctx, genericiooptions.IOStreams{Out: writer, ErrOut: writer}, args)
				_ = writer.Close()
			}()
			lines := bufio.NewScanner(reader)
			// nextRun returns the added lines and the error of one run.
			nextRun := func() (said []string) {
				for lines.Scan() && !strings.HasPrefix(lines.Text(), "Watching for changes") {
					said = append(said, regexp.MustCompile(`^\+ .*|^error: p/a\.yaml`).FindAllString(lines.Text(), -1)...)
				}
				return said
			}
			save := func(text string) {
				w.write(files{"next": text})
				w.must(os.Rename("next", "p/a.yaml"))
			}

			equal(t, nextRun(), []string{"+  colour: reddish"})
			save("a: [")
			equal(t, nextRun(), []string{"error: p/a.yaml"})
			next := make(chan []string)
			go func() { next <- nextRun() }()
			save(colour("a", "endless"))
			testcluster.Await(t, "the function to hang", func() bool {
				_, err := os.Stat(hung)
				return err == nil
			})
			save(colour("a", "gol"))
			equal(t, <-next, []string{"+  colour: goldish"})
			stop()
			equal(t, nextRun(), nil)
			equal(t, w.read("p/a.yaml"), colour("a", "gol"))
		})
	}
}
