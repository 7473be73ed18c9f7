package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// Each benchmark prints rows: our figure, its baseline from the same run, and their ratio.
// Samples of the two alternate, and a figure is their median.

func timed(do func()) float64 {
	begun := time.Now()
	do()
	return float64(time.Since(begun).Microseconds()) / 1000
}

// timing returns a way to time a command. Before each sample, it writes the command's input into dir again.
func (u *user) timing(write func(dir string), dir string, argv ...string) func(int) float64 {
	return func(int) float64 {
		write(dir)
		return timed(func() { u.run(argv...).ok() })
	}
}

func medians(samples int, ways ...func(sample int) float64) []float64 {
	all := make([][]float64, len(ways))
	result := make([]float64, len(ways))
	for sample := range samples {
		for i, way := range ways {
			all[i] = append(all[i], way(sample))
		}
	}
	for i := range ways {
		slices.Sort(all[i])
		result[i] = all[i][samples/2]
	}
	return result
}

// A goal bounds the ratio of our figure to the baseline. The zero goal only reports it.
type goal struct{ atMost, atLeast float64 }

func row(work, unit string, ours, baseline float64, g goal) {
	ratio := ours / baseline
	verdict := ""
	if g != (goal{}) {
		verdict = fmt.Sprintf("goal ≤ %.3g: ", g.atMost)
		if g.atLeast > 0 {
			verdict = fmt.Sprintf("goal ≥ %.3g: ", g.atLeast)
		}
		verdict += map[bool]string{true: "met", false: "MISSED"}[ratio >= g.atLeast && (g.atMost == 0 || ratio <= g.atMost)]
	}
	fmt.Printf("| %-58s | %9.1f %-7s | %9.1f | %7.4f | %s\n", work, ours, unit, baseline, ratio, verdict)
}

func tenDeployments() string {
	var text strings.Builder
	for i := range 10 {
		fmt.Fprintf(&text, `---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-%d
  namespace: old
spec:
  replicas: 2 # at least
  selector:
    matchLabels:
      app: app-%[1]d
  template:
    metadata:
      labels:
        app: app-%[1]d
    spec:
      containers:
      - name: app
        image: registry.example/app:1.0
`, i)
	}
	return text.String()[4:]
}

func (u *user) writeMany(dir string, files int) {
	for i := range files {
		u.write(fmt.Sprintf("%s/%d.yaml", dir, i), strings.ReplaceAll(tenDeployments(), "app-", fmt.Sprint("app-", i, "-")))
	}
}

// writePackage writes 10 Deployments and a pipeline of the three catalog functions.
func (u *user) writePackage(dir string) {
	u.writePipeline(dir, func(function, tag string) string { return "image: '" + catalog + "/" + function + ":" + tag + "'" })
}

// writeExecPackage is writePackage with the functions' binaries as exec steps.
func (u *user) writeExecPackage(dir string) {
	u.writePipeline(dir, func(function, _ string) string { return "exec: '" + functions + "/" + function + "'" })
}

// writePipeline writes a package. The result of runs is the field by which a step names its function.
func (u *user) writePipeline(dir string, runs func(function, tag string) string) {
	u.write(dir+"/apps.yaml", tenDeployments())
	const local = "apiVersion: fn.kpt.dev/v1alpha1\nmetadata:\n  name: config\n  annotations:\n" +
		"    config.kubernetes.io/local-config: \"true\"\n"
	u.write(dir+"/starlark.yaml",
		local+"kind: StarlarkRun\nsource: |\n  [r[\"spec\"].update(replicas=3) for r in ctx.resource_list[\"items\"] if "+
			"r[\"kind\"] == \"Deployment\"]\n")
	u.write(
		dir+"/replace.yaml",
		local+"kind: ApplyReplacements\nreplacements:\n- source:\n    kind: Deployment\n    name: app-0\n"+
			"    fieldPath: metadata.namespace\n"+
			"  targets:\n  - select:\n      kind: Deployment\n    fieldPaths:\n    - spec.template.spec.containers.0.name\n",
	)
	steps := []string{
		"{" + runs("set-namespace", "v0.4.5") + ", configMap: {namespace: new}}",
		"{" + runs("starlark", "v0.5.5") + ", configPath: starlark.yaml}",
		"{" + runs("apply-replacements", "v0.1.5") + ", configPath: replace.yaml}",
	}
	u.write(dir+"/Kptfile", kptfile("mutators: ["+strings.Join(steps, ", ")+"]"))
}

// sideBySide returns a function that writes so many packages below a directory.
func sideBySide(count int, write func(dir string)) func(dir string) {
	return func(dir string) {
		for i := range count {
			write(fmt.Sprintf("%s/p%d", dir, i))
		}
	}
}

// withSubpackages returns a function that writes a root package with no pipeline, and 50 subpackages.
func (u *user) withSubpackages(write func(dir string)) func(dir string) {
	return func(dir string) {
		u.write(dir+"/Kptfile", kptfile(""))
		sideBySide(50, write)(dir)
	}
}

// withDocker starts a Docker of the benchmark's own, inside the cluster's namespaces.
func (u *user) withDocker() *user {
	dir, err := os.MkdirTemp(filepath.Dir(os.Getenv("KUBECONFIG")), "docker")
	u.must(err)
	daemon := exec.CommandContext(u.Context(), "dockerd", "--iptables=false", "--bridge=none", "--oom-score-adjust=0",
		"--insecure-registry", registry, "--data-root", dir, "--exec-root", "/run/"+filepath.Base(dir), "--pidfile", dir+"/pid",
		"--host", "unix://"+dir+"/sock")
	daemon.Cancel = func() error { return daemon.Process.Signal(syscall.SIGTERM) }
	if err := daemon.Start(); err != nil {
		u.Fatalf("the baseline needs dockerd, from Debian's docker.io: %v", err)
	}
	u.Cleanup(func() { _ = daemon.Wait() })
	u = u.with("DOCKER_HOST=unix://" + dir + "/sock")
	u.await("dockerd", func() bool { return u.run("docker", "info").status == 0 })
	return u
}

// startPlainPods returns the time until n filled-in pods listen. It learns
// their addresses from the node, a second before their status tells.
func (u *user) startPlainPods(name string, n int) float64 {
	leases := func() []string {
		found, _ := filepath.Glob(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "ipam", "pods", "10.*"))
		return found
	}
	pod := new(corev1.Pod)
	known := leases()
	u.must(yaml.Unmarshal([]byte(porchPod(probeImage, wrapperImage)), pod))
	pod.Labels = nil
	pod.Spec.Containers[0].ReadinessProbe = nil
	pod.Spec.AutomountServiceAccountToken = new(false)
	return timed(func() {
		for i := range n {
			pod.Name = fmt.Sprint(name, "-", i)
			_, err := client.CoreV1().Pods(u.ns).Create(u.Context(), pod, metav1.CreateOptions{})
			u.must(err)
		}
		for deadline := time.Now().Add(patience); n > 0; time.Sleep(10 * time.Millisecond) {
			equal(u, time.Now().Before(deadline), true)
			for _, lease := range slices.DeleteFunc(leases(), func(lease string) bool { return slices.Contains(known, lease) }) {
				dialer := net.Dialer{Timeout: 20 * time.Millisecond}
				if conn, err := dialer.DialContext(u.Context(), "tcp", filepath.Base(lease)+":9500"); err == nil {
					n--
					known = append(known, lease)
					_ = conn.Close()
				}
			}
		}
	})
}

func BenchmarkColdStart(b *testing.B) {
	u := newUser(b)
	u.writePackage("p")
	u.fn("render", "p").ok()
	u.probe().ok()
	// The kubelet polls once a second, so the samples are spread over its period.
	cold := func(measure func(sample int) float64) func(int) float64 {
		return func(sample int) float64 {
			u.kubectl("delete", "pods", "--all")
			time.Sleep(time.Duration(sample*370%1000) * time.Millisecond)
			return measure(sample)
		}
	}
	ours := func(args ...string) func(int) float64 {
		return cold(func(int) float64 { return timed(func() { u.fn(args...).ok() }) })
	}
	plain := func(n int) func(int) float64 {
		return cold(func(sample int) float64 { return u.startPlainPods(fmt.Sprint("plain", n, "-", sample), n) })
	}
	m := medians(7, ours("eval", "p", "-i", "set-namespace:v0.4.5", "--", "namespace=new"), plain(1))
	row("eval, cold / a plain pod, until it listens", "ms", m[0], m[1], goal{atMost: 1.25})
	m = medians(5, ours("render", "p"), plain(3))
	row("render of three functions, cold / three plain pods", "ms", m[0], m[1], goal{atMost: 1.25})
}

func BenchmarkColdStartWithoutWebhook(b *testing.B) {
	u := newUser(b)
	defer u.reinstall()
	eval := func(flags ...string) func(int) float64 {
		return func(sample int) float64 {
			u.kubectl("delete", "pods", "--all")
			time.Sleep(time.Duration(sample*370%1000) * time.Millisecond)
			return timed(func() { u.probe(flags...).ok() })
		}
	}
	withWebhook := medians(5, eval())[0]
	u.fn("uninstall").ok()
	row("eval, cold, with an upload / with the webhook", "ms", medians(5, eval())[0], withWebhook, goal{})
}

func BenchmarkAdmission(b *testing.B) {
	u := newUser(b)
	labelled := new(corev1.Pod)
	manifest := evaluatorOf(probeImage, "schedulingGates: [{name: example.com/never}]")
	u.must(yaml.Unmarshal([]byte(manifest), labelled))
	filled := &corev1.Pod{Spec: u.admitted(manifest).Spec}
	create := func(pod *corev1.Pod) func(int) float64 {
		pod.Name = ""
		pod.GenerateName = "p-"
		return func(int) float64 {
			time.Sleep(10 * time.Millisecond)
			return timed(func() {
				_, err := client.CoreV1().Pods(u.ns).Create(b.Context(), pod, metav1.CreateOptions{})
				u.must(err)
			})
		}
	}
	m := medians(151, create(labelled), create(filled))
	row("admission, argv cached / the filled-in pod, unlabelled", "ms", m[0], m[1], goal{})
}

func BenchmarkScale(b *testing.B) {
	u := newUser(b)
	u.fn("create", busyboxImage).ok()
	u.kubectl("wait", "--for", "condition=Ready", "pods", "--all")
	file, err := os.Stat(filepath.Join(root, ".cache", "linux", filepath.Base(functions), "wrapper-server"))
	u.must(err)
	resident, err := strconv.ParseFloat(
		strings.TrimSpace(u.run("sh", "-c", `ps -o rss= -p "$(pgrep -nx wrapper-server)"`).ok().stdout),
		64,
	)
	u.must(err)
	row("wrapper, file / its limit", "MB", float64(file.Size())/1e6, 15, goal{atMost: 1})
	row("wrapper, resident when idle / its limit", "MB", resident*1024/1e6, 15, goal{atMost: 1})

	memory := map[string]float64{}
	way := func(dir string, files int, argv ...string) func(int) float64 {
		u.writeMany(dir, files)
		return func(int) float64 {
			return timed(func() { memory[dir] = max(memory[dir], u.peakMB(argv...)) })
		}
	}
	m := medians(3, way("large", 1000, plugin, "eval", "large", "-i", busyboxImage),
		way("small", 100, plugin, "eval", "small", "-i", busyboxImage))
	row("eval of 10,000 resources / of 1,000", "ms", m[0], m[1], goal{atMost: 11})
	row("the same, peak memory", "MB", memory["large"], memory["small"], goal{atMost: 11})
	row("eval of 10,000 resources / kpt --exec", "ms", m[0],
		way("kpt", 1000, "kpt", "fn", "eval", "kpt", "--exec", "cat")(0), goal{atMost: 1})
}

func BenchmarkScriptEdit(b *testing.B) {
	u := newUser(b).withRuntimes()
	paint := func(n int) {
		u.write("fn.py", fmt.Sprintf("def main(l): l['items'][0]['data']['colour'] = 'shade-%d.'", n))
	}
	paint(0)
	u.fn("eval", "pkg", "--script", "fn.py", "--diff").ok()
	cold := medians(3, func(int) float64 {
		u.kubectl("delete", "pods", "--all")
		return timed(func() { u.fn("eval", "pkg", "--script", "fn.py", "--diff").ok() })
	})[0]
	u.write("log", "")
	job := u.start("sh", "-c", "exec kubectl-fnrunner eval pkg --script fn.py --watch >>log")
	edit := medians(11, func(n int) float64 {
		time.Sleep(300 * time.Millisecond)
		return timed(func() {
			for paint(n + 1); !strings.Contains(u.read("log"), fmt.Sprintf("shade-%d.", n+1)) && syscall.Kill(job.Process.Pid, 0) == nil; {
				time.Sleep(2 * time.Millisecond)
			}
		})
	})[0]
	u.must(job.Process.Signal(os.Interrupt))
	job.wait().exits(killed)
	row("from saving a script to its diff / a cold start", "ms", edit, cold, goal{atMost: 0.2})
}
