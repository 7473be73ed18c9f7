package e2e

import (
	"os"
	"strings"
	"testing"
)

// silentKustomization makes the directory k one whose validator is the probe, and prints nothing.
func (u *user) silentKustomization() {
	u.write("k/cm.yaml", configMap)
	u.write("k/kustomization.yaml", "resources: [cm.yaml]\nvalidators: [v.yaml]\n")
	u.write("k/v.yaml", `{apiVersion: v1, kind: ConfigMap, data: {print: ""}, metadata: {name: v, annotations:
  {config.kubernetes.io/function: "container: {image: '`+probeImage+`'}"}}}`)
}

func TestSilentFunctionsUnderTheShim(t *testing.T) {
	needKpt(t)
	u := parallelUser(t)
	u.silentKustomization()
	u.fn("shim", "--", "kubectl", "kustomize", "--enable-alpha-plugins", "k").ok("colour: red")
	u.fn("shim", "--", tool("HELM4", "kustomize"), "build", "--enable-alpha-plugins", "k").ok("colour: red")
	u.write("k/kustomization.yaml", strings.Replace(u.read("k/kustomization.yaml"), "validators", "transformers", 1))
	u.fn("shim", "--", "kubectl", "kustomize", "--enable-alpha-plugins", "k").fails("the-function-wrote-nothing")
	u.fn("shim", "--", tool("HELM4", "kustomize"), "build", "--enable-alpha-plugins", "k").fails("the-function-wrote-nothing")
	kpt := func(args ...string) result { return u.fn(append([]string{"shim", "--", "kpt", "fn"}, args...)...) }
	kpt("eval", "pkg", "-i", probeImage, "--truncate-output=false", "--", "print=").fails("wrote nothing")
	u.untouched()
	step := "{image: '" + probeImage + "', configMap: {print: ''}"
	for pipeline, status := range map[string]int{
		"validators: [" + step + "}]":                                 0,
		"mutators: [" + step + "}]":                                   1,
		"mutators: [" + step + ", selectors: [{kind: ConfigMap}]}]":   1,
		"validators: [" + step + ", selectors: [{kind: ConfigMap}]}]": 0,
	} {
		u.write("pkg/Kptfile", kptfile(pipeline))
		if result := kpt("render", "pkg"); status == 0 {
			result.ok()
		} else {
			result.fails("wrote nothing")
		}
		contains(u, u.read("pkg/cm.yaml"), "colour: red")
	}
}

func TestKustomizeThroughTheRunner(t *testing.T) {
	u := parallelUser(t)
	r := newRunner(u).deploy(deployment{args: []string{"--harden"}})
	u.writeKustomization()
	u.silentKustomization()
	build := []string{"shim", "--runner", r.address, "--", tool("HELM4", "kustomize"), "build", "--enable-alpha-plugins"}
	u.fn(append(build, "pkg")...).ok("namespace: kustomized")
	u.fn(append(build, "k")...).ok("colour: red")
	u.probe("--runner", r.address, "--", "print=").fails("wrote nothing")
}

func TestSavedScript(t *testing.T) {
	needKpt(t)
	u := parallelUser(t).withRuntimes()
	u.write("pkg/Kptfile", "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: pkg\n")
	const script = "def main(l):\n  [i['data'].update(l['functionConfig']['data']) " +
		"for i in l['items'] if i['metadata']['name'] == 'settings']\n"
	u.write("pkg/fn/paint.py", script)
	u.write("pkg/size.py", script)
	u.write("pkg/size.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: size\ndata:\n  size: large\n")
	save := []string{"eval", "pkg", "--save", "--type", "mutator", "--script"}
	u.fn(append(save, "pkg/fn/paint.py", "--", "colour=green")...).ok("Added")
	u.fn(append(save, "pkg/size.py", "--fn-config", "pkg/size.yaml")...).ok("Added")
	u.fn(append(save, "pkg/fn/paint.py", "--", "colour=blue")...).ok("Updated")
	contains(u, u.read("pkg/Kptfile"), "    configMap:\n      colour: blue\n      sourceFile: fn/paint.py\n",
		"configPath: size.yaml")
	u.write("pkg/cm.yaml", configMap)
	u.write("pkg/size.py", script+"  print('edited')\n")
	u.fn("render", "pkg").ok("edited")
	equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "red\n", "blue\n  size: large\n", 1))
	u.fn("shim", "--", "kpt", "fn", "render", "pkg", "--truncate-output=false").fails("put the script itself in the config")
	u.fn("inspect", u.onlyPod().Name).ok("<fnrunner's script runtime>").lacks("import ")
	u.fn("logs", u.onlyPod().Name).ok("program=python3").lacks("import ")
}

func TestOnATerminal(t *testing.T) {
	u := parallelUser(t).with("TERM=xterm", "IMAGE="+probeImage)
	onTerminal := func(u *user, args string) result {
		return u.run("script", "-qec", `kubectl-fnrunner eval pkg -i "$IMAGE" `+args, "/dev/null")
	}
	const change = " --diff -v -- replace=red/blue"
	onTerminal(u, change).ok("\x1b[32m[PASS]\x1b[0m", "\x1b[31m-  colour: red", "\x1b[32m+  colour: blue",
		"Pod: "+u.onlyPod().Name, "Digest: sha256:", "waiting for a pod", "reading and connecting")
	onTerminal(u.with("NO_COLOR=1"), change).ok("[PASS]").lacks("\x1b[3")

	u.piping(configMap).run("script", "-qec", "kubectl-fnrunner eval - --exec cat", "/dev/null").ok("Reading resources from stdin")

	// The function's line shows while it sleeps, and is text.
	job := u.start("script", "-qfec", `kubectl-fnrunner eval pkg -i "$IMAGE" -- "1say=$(printf 'early\033[2J')" 2sleep=1h`, "typescript")
	u.await("the line", func() bool {
		text, _ := os.ReadFile(u.dir + "/typescript")
		return strings.Contains(string(text), `    say=early\x1b[2J`)
	})
	u.must(job.Process.Kill())
	job.wait()
}
