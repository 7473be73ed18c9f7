package pool

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

var (
	seeds     = flag.Uint64("seeds", 200, "how many workloads TestGeneratedWorkloads simulates")
	firstSeed = flag.Uint64("first-seed", 0, "the seed of the first of them")
	trace     = flag.Bool("trace-pool", false, "print the pools' decisions")
)

// A simStep is a function of a pipeline. Each of its calls waits, and then uses the CPU.
type simStep struct {
	function  string
	wait, cpu time.Duration
	memory    string
}

// A command renders packages side by side, as the plugin does. Each package runs the same steps.
type command struct {
	startsAt time.Duration
	packages int
	steps    []simStep
	// scale, if set, multiplies the times of each package's calls.
	scale   []float64
	timeout time.Duration
	maxPods int
	// startsBackward starts the last step's pod first, as when the first step's registry is slow.
	startsBackward bool
}

// A workload is some commands on one cluster. At each of the times in kills, a pod is lost.
type workload struct {
	machine
	commands []command
	kills    []time.Duration
}

// withMaxPods returns the workload with a limit on each command's pods.
func (w workload) withMaxPods(maxPods int) workload {
	w.commands = append([]command(nil), w.commands...)
	for i := range w.commands {
		w.commands[i].maxPods = maxPods
	}
	return w
}

// An outcome is how a workload went. The slices have one entry for each command.
type outcome struct {
	tally
	took        []time.Duration
	errs        []error
	total       time.Duration
	peakUploads int
}

func (o outcome) err() error { return errors.Join(o.errs...) }

var simSpecs sync.Map

func (s simStep) spec() *podspec.Spec {
	if cached, ok := simSpecs.Load(s.function); ok {
		return cached.(*podspec.Spec)
	}
	amount := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(cmp.Or(s.memory, "64Mi"))}
	ref, refErr := image.Parse("registry.example/" + s.function + ":v1.0.0")
	spec, _, err := podspec.Build(ref, podspec.Template{}, podspec.Settings{Entrypoint: []string{"f"}, Requests: amount, Limits: amount})
	if err := errors.Join(refErr, err); err != nil {
		panic(err)
	}
	simSpecs.Store(s.function, spec)
	return spec
}

// simLog returns a logger that prints a command's decisions with -trace.
func simLog(command int, begun time.Time) logr.Logger {
	if !*trace {
		return logr.Discard()
	}
	write := func(_, args string) {
		fmt.Printf("%7.2f s, command %d: %s\n", time.Since(begun).Seconds(), command, args)
	}
	return funcr.New(write, funcr.Options{Verbosity: 4})
}

func (w workload) simulate(t *testing.T) (o outcome) {
	synctest.Test(t, func(*testing.T) {
		cluster := newSimCluster(w.machine)
		begun := time.Now()
		for i, at := range w.kills {
			time.AfterFunc(at, func() {
				cluster.locked(func() {
					if pods := cluster.sortedPods(); len(pods) > 0 {
						cluster.remove(pods[i%len(pods)])
					}
				})
			})
		}
		o.took = make([]time.Duration, len(w.commands))
		o.errs = make([]error, len(w.commands))
		var commands sync.WaitGroup
		for i, c := range w.commands {
			commands.Go(func() {
				time.Sleep(c.startsAt)
				p := New(Options{
					Client:       &kube.Client{CoreV1Interface: cluster},
					Router:       cluster,
					ReadyTimeout: 30 * time.Minute, // Other commands may keep all room busy until they end.
					Backoff:      time.Hour,
					Retries:      len(w.kills),
					Log:          simLog(i, begun),
				})
				p.upload = cluster.upload
				o.errs[i] = c.render(p, i)
				p.Close()
				o.took[i] = time.Since(begun) - c.startsAt
			})
		}
		commands.Wait()
		o.total = time.Since(begun)
		cluster.stop()
		cluster.locked(func() { o.tally = cluster.tally })
		o.peakUploads = cluster.uplink.peak
	})
	return o
}

// render keeps as many packages in flight as the pipeline's window does.
func (c command) render(p *Pool, index int) error {
	policy := Policy{MaxPods: c.maxPods, Pipelining: true}
	startedAhead := slices.Clone(c.steps)
	if c.startsBackward {
		slices.Reverse(startedAhead)
	}
	for _, step := range startedAhead {
		p.Group(step.spec(), "", policy).StartAhead(p.life)
		time.Sleep(10 * time.Millisecond)
	}
	results := make([]chan error, c.packages)
	started := 0
	for written := 0; written < c.packages; {
		for pods, _ := p.Load(); started < min(c.packages, written+24+2*pods); started++ {
			result := make(chan error, 1)
			results[started] = result
			go func(pkg int) { result <- c.renderPackage(p, policy, index, pkg) }(started)
			time.Sleep(time.Millisecond)
		}
		select {
		case err := <-results[written]:
			if err != nil {
				return err
			}
			written++
		case <-time.After(250 * time.Millisecond):
		}
	}
	return nil
}

func (c command) renderPackage(p *Pool, policy Policy, index, pkg int) error {
	scale := 1.0
	if c.scale != nil {
		scale = c.scale[pkg]
	}
	for i, step := range c.steps {
		id := fmt.Sprint(index, "/", pkg, "/", i)
		call := evaluator.Call{
			Env:     []string{fmt.Sprintln(id, int64(float64(step.wait)*scale), int64(float64(step.cpu)*scale))},
			Rank:    int64(pkg),
			Timeout: c.timeout,
		}
		out, err := p.Group(step.spec(), "", policy).Evaluate(p.life, call)
		if err != nil {
			return err
		}
		if string(out.Stdout) != id {
			return fmt.Errorf("the call %s got the answer %q", id, out.Stdout)
		}
	}
	return nil
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func generateWorkload(seed uint64) workload {
	const ms = time.Millisecond
	random := rand.New(rand.NewPCG(seed, 0))
	w := workload{machine: machine{
		cores:      oneOf(random, 1.0, 1, 2, 4, 32),
		quota:      oneOf(random, 0, 0, 0, 1, 2, 3, 8),
		nodePods:   oneOf(random, 0, 0, 0, 2, 5),
		startTime:  oneOf(random, 500*ms, 1000*ms, 1000*ms, 3000*ms, 20000*ms),
		roundTrip:  oneOf(random, 2*ms, 2*ms, 80*ms),
		uploadTime: oneOf(random, 0, 0, 0, 200*ms, 8000*ms),
	}}
	functions := make([]simStep, 3)
	slowest := time.Duration(0)
	for i := range functions {
		took := oneOf(random, 20*ms, 300*ms, 1000*ms, 1000*ms, 5000*ms)
		cpu := time.Duration(float64(took) * oneOf(random, 0, 0.02, 0.5, 1, 1))
		functions[i] = simStep{function: fmt.Sprint("f", i), wait: took - cpu, cpu: cpu}
		slowest = max(slowest, took)
	}
	// Commands cannot see each other's calls or timeouts. So they all have one timeout, which allows for their number.
	commands := oneOf(random, 1, 1, 1, 2, 3)
	timeout := slowest * time.Duration(commands*oneOf(random, 0, 0, 4, 8))
	for range commands {
		random.Shuffle(len(functions), func(i, j int) { functions[i], functions[j] = functions[j], functions[i] })
		c := command{
			startsAt: time.Duration(random.IntN(3000)) * ms,
			packages: oneOf(random, 1, 4, 12, 30, 60),
			steps:    append([]simStep(nil), functions[:oneOf(random, 1, 1, 2, 3)]...),
			timeout:  timeout,
			maxPods:  oneOf(random, 0, 0, 2, 5),
		}
		spread := oneOf(random, 0, 0.1, 0.5)
		tinyShare := oneOf(random, 0, 0, 0.3)
		for range c.packages {
			scale := 1 + spread*(2*random.Float64()-1)
			if random.Float64() < tinyShare {
				scale /= 50
			}
			c.scale = append(c.scale, scale)
		}
		w.commands = append(w.commands, c)
	}
	for range oneOf(random, 0, 0, 0, 1, 3) {
		w.kills = append(w.kills, time.Duration(random.IntN(20000))*ms)
	}
	return w
}

// meanTime returns the mean time of runs in which one command starts up to three seconds later.
func (w workload) meanTime(t *testing.T) time.Duration {
	const runs = 12
	var sum time.Duration
	for i := range runs {
		shifted := w
		shifted.commands = slices.Clone(w.commands)
		shifted.commands[i%len(w.commands)].startsAt += time.Duration(i) * 250 * time.Millisecond
		sum += shifted.simulate(t).total
	}
	return sum / runs
}

// TestGeneratedWorkloads compares each workload with itself on one pod for each function. A seed fixes the workload, the
// cluster and the order of events. -trace-pool prints the decisions.
func TestGeneratedWorkloads(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count = min(count, 10)
	}
	for seed := *firstSeed; seed < *firstSeed+count; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := generateWorkload(seed)
			got := w.simulate(t)
			fail := func(format string, args ...any) {
				t.Helper()
				for i := range w.commands {
					w.commands[i].scale = w.commands[i].scale[:1]
				}
				t.Fatalf("%s\n%+v", fmt.Sprintf(format, args...), w)
			}
			onePod := w.withMaxPods(1).simulate(t)
			if err := onePod.err(); err != nil && strings.Contains(err.Error(), "timed out") {
				t.Skip("a call times out on one pod too")
			}
			if onePod.err() != nil || got.err() != nil {
				fail("it fails with %v, and on one pod with %v", got.err(), onePod.err())
			}
			// Where a pod is lost, the time depends on whether a call needed just that pod.
			if len(w.kills) == 0 && got.total > onePod.total*11/10 {
				// If several commands are short of room, chance decides whose pod is displaced. So compare the means.
				mean := w.meanTime(t)
				onePodMean := w.withMaxPods(1).meanTime(t)
				if len(w.commands) == 1 || mean > onePodMean*11/10 {
					fail("it takes %s, and %s on one pod; the means are %s and %s", got.total, onePod.total, mean, onePodMean)
				}
				t.Logf("only the means agree: %s, and %s on one pod", mean, onePodMean)
			}
			calls, runs := 0, 0
			for _, c := range w.commands {
				calls += c.packages * len(c.steps)
			}
			for _, count := range got.runs {
				runs += count
			}
			if len(got.runs) != calls || runs != calls+got.killedRuns || got.killedRuns > len(w.kills) {
				fail("%d calls of %d ran %d times, and %d runs were lost", len(got.runs), calls, runs, got.killedRuns)
			}
			// A function that waits for another command's room asks again every maxRoomPause.
			polls := (len(w.commands) - 1) * int(got.total/maxRoomPause)
			if got.requests > 100*(got.created+len(w.commands))+15*polls {
				fail("%d pods took %d requests", got.created, got.requests)
			}
			if limit := cmp.Or(w.commands[0].maxPods, DefaultMaxPods); len(w.commands) == 1 && got.peakPods > limit {
				fail("a function had %d pods", got.peakPods)
			}
		})
	}
}

// idleCluster has room and CPU to spare.
var idleCluster = machine{cores: 4, startTime: time.Second, roundTrip: 2 * time.Millisecond}

func sleeper(function string) simStep {
	return simStep{function: function, wait: time.Second, cpu: 10 * time.Millisecond}
}

// mustPass simulates a workload that must not fail.
func (w workload) mustPass(t *testing.T) outcome {
	t.Helper()
	o := w.simulate(t)
	if o.err() != nil {
		t.Fatal(o.err())
	}
	t.Logf("%s, %d pods created, %d deleted, %d requests", o.total.Round(100*time.Millisecond), o.created, o.deleted, o.requests)
	return o
}

func wantAtMost[T cmp.Ordered](t *testing.T, what string, got, limit T) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: got %v, want at most %v", what, got, limit)
	}
}

func TestASlowFunctionGrowsQuickly(t *testing.T) {
	for _, c := range []struct {
		packages, maxPods int
		limit             time.Duration
	}{{packages: 100, limit: 11500 * time.Millisecond}, {packages: 1000, maxPods: 64, limit: 25 * time.Second}} {
		w := workload{machine: idleCluster, commands: []command{{packages: c.packages, steps: []simStep{sleeper("a")}}}}
		wantAtMost(t, "the time", w.withMaxPods(c.maxPods).mustPass(t).total, c.limit)
	}
}

func TestAFunctionThatComputesGrowsWhereThereAreCores(t *testing.T) {
	w := workload{machine: idleCluster, commands: []command{{packages: 100, steps: []simStep{{function: "a", cpu: time.Second}}}}}
	w.cores = 32
	wantAtMost(t, "the time", w.mustPass(t).total, 14*time.Second)
}

func TestQuickCallsAmongSlowOnesDoNotStopGrowth(t *testing.T) {
	for name, step := range map[string]simStep{"waits": sleeper("a"), "computes": {function: "a", cpu: time.Second}} {
		w := workload{machine: idleCluster, commands: []command{{packages: 100, steps: []simStep{step}}}}
		w.cores = 32
		allSlow := w.mustPass(t).total
		for seed := range uint64(8) {
			random := rand.New(rand.NewPCG(seed, 0))
			quickAtFirst := oneOf(random, 1, 2, 10)
			quickShare := oneOf(random, 0, 0.5)
			w.commands[0].scale = slices.Repeat([]float64{1}, 100)
			for i := range w.commands[0].scale {
				if i < quickAtFirst || random.Float64() < quickShare {
					w.commands[0].scale[i] = 0.01
				}
			}
			wantAtMost(t, fmt.Sprint("the time of a function that ", name, ", seed ", seed), w.mustPass(t).total, allSlow*5/4)
		}
	}
}

// The timeout's error advises one pod, so that must hold beside the pods that the failed command has left.
func TestMaxPodsAlsoLimitsTheUseOfAddedPods(t *testing.T) {
	grows := command{packages: 40, steps: []simStep{sleeper("a")}}
	limited := grows
	limited.startsAt = 20 * time.Second
	limited.maxPods = 1
	got := workload{machine: idleCluster, commands: []command{grows, limited}}.mustPass(t)
	wantAtMost(t, "the calls' time on one pod", 40*time.Second, got.took[1])
}

func TestAGrowingCommandLeavesTheRoomThatAnotherHasMade(t *testing.T) {
	for startsAt := 5 * time.Second; startsAt < 15*time.Second; startsAt += 700 * time.Millisecond {
		for _, maxPods := range []int{5, DefaultMaxPods} {
			long := command{packages: 100, steps: []simStep{{function: "a", wait: 2 * time.Second}}, maxPods: maxPods}
			short := command{startsAt: startsAt, packages: 1, steps: []simStep{{function: "b"}}}
			w := workload{machine: idleCluster, commands: []command{long, short}}
			w.quota = 5
			wantAtMost(t, fmt.Sprint("the time of a command that starts after ", startsAt), w.mustPass(t).took[1], 7*time.Second)
		}
	}
}

func TestAQuickFunctionStaysOnOnePod(t *testing.T) {
	quick := simStep{function: "a", cpu: 20 * time.Millisecond}
	w := workload{machine: idleCluster, commands: []command{{packages: 300, steps: []simStep{quick}}}}
	wantAtMost(t, "the pods", w.mustPass(t).created, 1)
}

func TestTwoStepsShareTheRoom(t *testing.T) {
	for name, limit := range map[string]func(*machine){
		"a quota":     func(m *machine) { m.quota = 8 },
		"a full node": func(m *machine) { m.nodePods = 8 },
	} {
		t.Run(name, func(t *testing.T) {
			w := workload{machine: idleCluster, commands: []command{{packages: 60, steps: []simStep{sleeper("a"), sleeper("b")}}}}
			limit(&w.machine)
			wantAtMost(t, "the time", w.mustPass(t).total, w.withMaxPods(4).mustPass(t).total*13/10)
		})
	}
}

func TestACPUBoundFunctionPassesOnABusyNode(t *testing.T) {
	hog := simStep{function: "a", cpu: time.Second}
	for _, timeout := range []time.Duration{1500 * time.Millisecond, 3 * time.Second, 6 * time.Second, 0} {
		w := workload{machine: idleCluster, commands: []command{{packages: 40, steps: []simStep{hog}, timeout: timeout}}}
		w.cores = 1
		wantAtMost(t, "the time", w.mustPass(t).total, w.withMaxPods(1).mustPass(t).total*11/10)
	}
}

func TestATimeoutNamesTheOtherBusyPods(t *testing.T) {
	scale := slices.Concat(slices.Repeat([]float64{1}, 60), slices.Repeat([]float64{100}, 8))
	for maxPods, want := range map[int]problem.Reason{1: "", 8: problem.TimeoutAmongPods} {
		c := command{packages: len(scale), steps: []simStep{sleeper("a")}, scale: scale, timeout: time.Minute, maxPods: maxPods}
		err := workload{machine: idleCluster, commands: []command{c}}.simulate(t).err()
		if evaluator.KindOf(err) != evaluator.TimedOut || problem.ReasonOf(err) != want {
			t.Errorf("with %d pods, got %v", maxPods, err)
		}
	}
}

func TestALongCallIsNeverStopped(t *testing.T) {
	steps := make([]simStep, 8)
	for i := range steps {
		steps[i] = simStep{function: "a", wait: 10 * time.Millisecond}
	}
	w := workload{machine: idleCluster, commands: []command{{packages: 2, steps: steps, scale: []float64{1, 700}, maxPods: 1}}}
	for id, runs := range w.mustPass(t).runs {
		wantAtMost(t, "the runs of "+id, runs, 1)
	}
}

func TestAnIdlePodMakesWay(t *testing.T) {
	one := func(startsAt time.Duration, steps ...simStep) command {
		return command{startsAt: startsAt, packages: 1, steps: steps}
	}
	for name, commands := range map[string][]command{
		"one command":    {one(0, sleeper("a"), sleeper("b"), sleeper("c"))},
		"three commands": {one(0, sleeper("a")), one(5*time.Second, sleeper("b")), one(10*time.Second, sleeper("c"))},
		"three at once":  {one(0, sleeper("a")), one(0, sleeper("b")), one(0, sleeper("c"))},
	} {
		for _, limit := range []machine{{quota: 2}, {nodePods: 2}} {
			t.Run(fmt.Sprint(name, ", quota ", limit.quota), func(t *testing.T) {
				w := workload{machine: idleCluster, commands: commands}
				w.quota = limit.quota
				w.nodePods = limit.nodePods
				wantAtMost(t, "the deleted pods", w.mustPass(t).deleted, 1)
			})
		}
	}
}

func TestAFinishedCommandsAddedPodsMakeWay(t *testing.T) {
	for _, limit := range []machine{{quota: 5}, {nodePods: 5}} {
		first := command{packages: 40, steps: []simStep{sleeper("a")}}
		second := command{startsAt: 30 * time.Second, packages: 40, steps: []simStep{sleeper("b")}}
		w := workload{machine: idleCluster, commands: []command{first, second}}
		w.quota = limit.quota
		w.nodePods = limit.nodePods
		got := w.mustPass(t)
		wantAtMost(t, "the second command's time", got.took[1], got.took[0]*3/2)
	}
}

func TestCommandsOfOneFunctionDisplaceNoneOfItsPods(t *testing.T) {
	first := command{packages: 60, steps: []simStep{sleeper("a")}}
	second := first
	second.startsAt = 6 * time.Second
	w := workload{machine: idleCluster, commands: []command{first, second}}
	w.nodePods = 2
	wantAtMost(t, "the pods that got a node", w.mustPass(t).addedPodsRun, 1)
}

func TestTheFirstStepTakesTheRoomOfALaterOne(t *testing.T) {
	steps := []simStep{sleeper("a"), sleeper("b"), sleeper("c")}
	w := workload{machine: idleCluster, commands: []command{{packages: 1, steps: steps}}}
	w.quota = 2
	w.startTime = 20 * time.Second
	inOrder := w.mustPass(t).total
	w.commands[0].startsBackward = true
	wantAtMost(t, "the time", w.mustPass(t).total, inOrder+5*time.Second)
}

func TestAPodThatNeverFitsDisplacesNone(t *testing.T) {
	render := command{packages: 60, steps: []simStep{sleeper("a")}, maxPods: 4}
	huge := command{startsAt: 6 * time.Second, packages: 1, steps: []simStep{{function: "huge", memory: "400Gi"}}}
	alone := workload{machine: idleCluster, commands: []command{render}}.mustPass(t)
	got := workload{machine: idleCluster, commands: []command{render, huge}}.simulate(t)
	if got.errs[0] != nil || got.errs[1] == nil {
		t.Fatalf("got the errors %v", got.errs)
	}
	wantAtMost(t, "the time", got.took[0], alone.total*101/100)
	wantAtMost(t, "the deleted pods, of which one is the huge one", got.deleted, 1)
}

func TestUploadsOnASlowLinkGoOneAtATime(t *testing.T) {
	for packages, wantedPods := range map[int]bool{30: true, 6: false} {
		w := workload{machine: idleCluster, commands: []command{{packages: packages, steps: []simStep{sleeper("a")}}}}
		w.uploadTime = 8 * time.Second
		got := w.mustPass(t)
		if got.peakUploads != 1 || (got.created > 1) != wantedPods {
			t.Errorf("%d packages: %d uploads at once, and %d pods", packages, got.peakUploads, got.created)
		}
	}
}

func TestRequestsDoNotGrowWithTheWait(t *testing.T) {
	for name, slowDown := range map[string]func(w *workload, factor int){
		"Pending pods": func(w *workload, factor int) {
			w.nodePods = 1
			w.commands[0].packages *= factor
		},
		"Pending pods that need an upload": func(w *workload, factor int) {
			w.nodePods = 1
			w.uploadTime = 200 * time.Millisecond
			w.commands[0].packages *= factor
		},
		"a full quota": func(w *workload, factor int) {
			w.quota = 1
			w.commands[0].packages *= factor
		},
		"a slow pull": func(w *workload, factor int) {
			w.startTime = time.Duration(factor) * 25 * time.Second
			w.commands[0].packages = 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			requests := func(factor int) int {
				w := workload{machine: idleCluster, commands: []command{{packages: 25, steps: []simStep{sleeper("a")}}}}
				slowDown(&w, factor)
				return w.mustPass(t).requests
			}
			wantAtMost(t, "the requests in a wait ten times as long", requests(10), 2*requests(1))
		})
	}
}
