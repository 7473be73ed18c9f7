//go:build unix

package pool_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// Several processes call one function in real wrappers, while its pods and links are lost. The seed fixes the callers
// and the faults, though not the threads' timing.
func TestEveryCallGetsItsOwnAnswerUnderFaults(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			callUnderFaults(newFixture(t, podspec.Settings{Concurrency: 1 + random.IntN(2)}), random)
		})
	}
}

func callUnderFaults(f fixture, random *rand.Rand) {
	const faults = 6
	policy := pool.Policy{MaxPods: 1 + random.IntN(3), EagerPods: 1 + random.IntN(3), Pipelining: random.IntN(2) == 0}
	faultsOver := make(chan struct{})
	var pools []*pool.Pool
	var callers sync.WaitGroup
	for process := range 2 + random.IntN(3) {
		// One call may meet every fault.
		p := f.newPool(pool.Options{Retries: faults})
		pools = append(pools, p)
		for caller := range 1 + random.IntN(3) {
			pause := random.IntN(4)
			callers.Go(func() {
				for call := 0; !isClosed(faultsOver); call++ {
					text := fmt.Sprint(process, "-", caller, "-", call)
					f.want(f.call(p.Group(f.spec, "", policy), fmt.Sprintf("sleep 0.0%d; echo %s", pause, text)), text)
				}
			})
		}
	}
	for range faults {
		time.Sleep(time.Duration(100+random.IntN(500)) * time.Millisecond)
		kind := random.IntN(3)
		victim := random.Int()
		if pods := f.List(); len(pods) > 0 {
			strike(f, kind, &pods[victim%len(pods)])
		}
	}
	close(faultsOver)
	callers.Wait()
	for _, p := range pools {
		if _, waiting := p.Load(); waiting != 0 {
			f.Errorf("%d calls are still counted as waiting", waiting)
		}
		f.want(f.call(p.Group(f.spec, "", policy), "echo after"), "after")
	}
}

// strike ignores errors, since the pod may have gone by itself.
func strike(f fixture, kind int, pod *corev1.Pod) {
	switch kind {
	case 0:
		_ = f.Pods().Delete(f.Context(), pod.Name, *metav1.NewDeleteOptions(0))
	case 1:
		_ = f.Pods().Delete(f.Context(), pod.Name, metav1.DeleteOptions{})
	default:
		f.BreakConnections(pod)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
