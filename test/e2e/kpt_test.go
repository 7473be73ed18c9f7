package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func kptfile(pipeline string) string {
	return "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: pkg\n" +
		"  annotations: {config.kubernetes.io/local-config: 'true'}\npipeline: {" + pipeline + "}\n"
}

func needKpt(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("kpt"); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip("kpt is not on PATH")
	}
}

func TestRenderTheExample(t *testing.T) {
	u := parallelUser(t)
	u.must(os.CopyFS(filepath.Join(u.dir, "shop"), os.DirFS(example("shop"))))
	want := strings.ReplaceAll(u.read("shop/web.yaml"), "namespace: default", "namespace: shop")
	for range 2 {
		u.fn("render", "shop").ok(`Package "shop":`, "on 1 resource(s)", "Successfully executed 2 function(s) in 1 package(s).")
		equal(u, u.read("shop/web.yaml"), want)
		equal(u, u.read("shop/Kptfile"), u.read(example("shop/Kptfile")))
	}
	u.write("shop/web.yaml", strings.Replace(want, "replicas: 2", "replicas: 1", 1))
	u.fn("render", "shop").fails("web needs at least 2 replicas")
}

func TestRenderStartsAllPodsBeforeTheFirstStep(t *testing.T) {
	u := parallelUser(t)
	u.write("pkg/Kptfile", kptfile("mutators: [{image: "+busyboxImage+"}], validators: [{image: set-namespace}]"))
	u.write("pkg/sub/Kptfile", kptfile("mutators: [{image: "+probeImage+", configMap: {sleep: 1h}}]"))
	job := u.start(plugin, "render", "pkg")
	u.await("three pods", func() bool { return len(u.pods()) == 3 })
	u.must(job.Process.Signal(os.Interrupt))
	job.wait().exits(killed, "interrupted")

	u.write("pkg/sub/Kptfile", kptfile("mutators: [{image: "+probeImage+", configMap: {dial: '"+registry+"'}}]"))
	u.fn("render", "pkg/sub").ok("network is unreachable")
	u.fn("render", "pkg/sub", "--allow-network").ok("dial=<nil>")
}

func TestKptWithExec(t *testing.T) {
	needKpt(t)
	u := parallelUser(t)
	u.run("kpt", "fn", "eval", "pkg", "--exec", "kubectl fnrunner run set-namespace", "--", "namespace=one").ok().lacks("Stderr")
	u.write("pkg/Kptfile", kptfile("mutators: [{exec: kubectl fnrunner run "+probeImage+", configMap: {replace: one/two}}]"))
	u.run("kpt", "fn", "render", "pkg", "--allow-exec").ok()
	u.run("kpt", "fn", "eval", "pkg", "--exec", "kubectl fnrunner run "+probeImage, "--", "print=").
		fails("the function wrote nothing")
	u.run("cat", "pkg/cm.yaml").ok("namespace: two")
}

func TestKptUnderTheShim(t *testing.T) {
	needKpt(t)
	u := parallelUser(t)
	shim := func(env string, args ...string) result {
		return u.with("FNRUNNER_NAMESPACE=", env).
			fn(append([]string{"shim", "-n", u.ns, "--pod-label", "via=shim", "--", "kpt", "fn"}, args...)...)
	}
	u.write("pkg/Kptfile", kptfile("mutators: [{image: "+catalog+"/set-namespace:v0.4.5, configMap: {namespace: shimmed}}]"))
	for _, runtime := range []string{"docker", "podman", "nerdctl"} {
		shim("KPT_FN_RUNTIME="+runtime, "render", "pkg").ok("Successfully executed 1 function(s)").lacks("Stderr")
	}
	u.run("cat", "pkg/cm.yaml").ok("namespace: shimmed")
	equal(u, u.onlyPod().Labels["via"], "shim")

	u.write("data/file", "mounted")
	shim("MINE=bare", "eval", "pkg", "-i", probeImage, "--network", "--as-current-user", "-e", "MINE", "--mount",
		"type=bind,src="+u.dir+"/data,dst=/data", "--truncate-output=false", "--", "env=MINE", "id=", "dial="+registry,
		"read=/data/file", "exit=4").
		fails("env=bare", "id=0 0", "dial=<nil>", "read=mounted", "Exit code: 4")
	shim("A=", "eval", "pkg", "-i", probeImage, "--truncate-output=false", "--mount",
		"type=bind,src="+u.dir+"/data,dst=/data,rw=true").fails("rw=true", "Exit code: 125")
	shim("A=", "eval", "pkg", "-i", catalog+"/absent").fails("Exit code: 125")
}

// writeKustomization makes the package one whose function sets the namespace "kustomized".
func (u *user) writeKustomization() {
	u.write("pkg/kustomization.yaml", "resources: [cm.yaml]\ntransformers: [fn.yaml]\n")
	u.write("pkg/fn.yaml", `apiVersion: v1
kind: ConfigMap
metadata:
  name: fn
  annotations:
    config.kubernetes.io/function: "container: {image: `+catalog+`/set-namespace:v0.4.5}"
data: {namespace: kustomized}
`)
}

func TestKustomizeUnderAnInstalledShim(t *testing.T) {
	u := parallelUser(t)
	u.writeKustomization()
	r := u.fn("shim", "--", "kubectl", "kustomize", "--enable-alpha-plugins", "pkg").ok("namespace: kustomized")
	equal(u, r.stderr, "")

	u.write("overlay.yaml", "metadata: {labels: {via: install}}")
	for range 2 {
		u.fn("shim", "--install", "tools", "--pod-spec", "overlay.yaml").ok()
	}
	u.run("env", "-u", "FNRUNNER_NAMESPACE", "-C", "/", "PATH="+u.dir+"/tools:"+os.Getenv("PATH"), "kubectl", "kustomize",
		"--enable-alpha-plugins", u.dir+"/pkg").
		ok("namespace: kustomized")
	equal(u, strings.Count(u.kubectl("get", "pods", "-l", "via=install", "-o", "name"), "\n"), 1)
	u.run("tools/docker", "build", ".").exits(125, `"build" is not supported`)
}

// TestConformance runs an outside checker that takes --cli and --prefix, if one is named.
func TestConformance(t *testing.T) {
	checker := os.Getenv("E2E_CONFORMANCE")
	if checker == "" {
		t.Skip("E2E_CONFORMANCE is not set")
	}
	t.Log(parallelUser(t).run("python3", checker, "--cli", plugin, "--prefix", catalog).ok(" 0 failed").stdout)
}
