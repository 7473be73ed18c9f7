package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var shownCommand = regexp.MustCompile(`(?m)^\$ ((?s:[^\n]*<<EOF\n.*?\nEOF)|.*)\n((?:(?:[^$\x60\n].*)?\n)*)`)

var podNotice = regexp.MustCompile(`(?m)^Pods were created in .*\n`)

// withoutPodNotice removes the line that a command prints only if it finds no warm pod.
func withoutPodNotice(output string) string {
	return strings.TrimSpace(podNotice.ReplaceAllString(output, ""))
}

// follow runs each command of a page, and compares its output. A … there stands for any text.
func (u *user) follow(page string) {
	u.sh(`cp "$KUBECONFIG" config && KUBECONFIG=config kubectl config set-context --current --namespace ` + u.ns).ok()
	u = u.with("KUBECONFIG="+filepath.Join(u.dir, "config"), "REGISTRY="+registry, "CATALOG="+catalog)
	commands := shownCommand.FindAllStringSubmatch(u.read(filepath.Join(root, "docs", page+".md")), -1)
	equal(u, len(commands) > 0, true)
	for _, command := range commands {
		got := u.run("sh", "-c", "exec 2>&1\n"+command[1])
		want := strings.ReplaceAll(regexp.QuoteMeta(withoutPodNotice(command[2])), "…", "(?s:.*)")
		if !regexp.MustCompile("^" + want + "$").MatchString(withoutPodNotice(got.stdout)) {
			u.Fatalf("the page has:\n%s\nand not what came of %s", command[0], got)
		}
	}
}

func TestTutorial(t *testing.T) {
	u := newUser(t)
	u.fn("uninstall").ok()
	defer u.reinstall()
	u.follow("tutorial")
}

func TestTaskPages(t *testing.T) {
	needKpt(t)
	for _, page := range []string{"eval", "ci", "authoring", "scripts", "integrations", "helm", "images", "evaluators",
		"connections", "kustomize"} {
		t.Run(page, func(t *testing.T) {
			u := parallelUser(t).withRuntimes()
			u.must(os.CopyFS(u.dir+"/examples", os.DirFS(example(""))))
			u.with("PATH=" + os.Getenv("HELM4") + ":" + os.Getenv("PATH")).follow(page)
		})
	}
}
