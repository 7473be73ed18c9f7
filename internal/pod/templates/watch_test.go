package templates_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
)

// A fakeConfigMaps holds the cluster's template. The webhook's tests use the watcher with a real API server.
type fakeConfigMaps struct {
	corev1client.ConfigMapInterface

	mu      sync.Mutex
	current *corev1.ConfigMap
	version int
	isDown  bool
	gets    int
	delay   time.Duration
	changes *watch.RaceFreeFakeWatcher
}

func (f *fakeConfigMaps) ConfigMaps(string) corev1client.ConfigMapInterface { return f }

func (f *fakeConfigMaps) Get(_ context.Context, name string, _ metav1.GetOptions) (*corev1.ConfigMap, error) {
	f.mu.Lock()
	defer time.Sleep(f.delay) // The answer is on its way for this long.
	defer f.mu.Unlock()
	f.gets++
	if f.isDown {
		return nil, errors.New("down")
	}
	if f.current == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("configmaps"), name)
	}
	return f.current, nil
}

func (f *fakeConfigMaps) Watch(ctx context.Context, _ metav1.ListOptions) (watch.Interface, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changes = watch.NewRaceFreeFake()
	if f.current != nil {
		f.changes.Add(f.current)
	}
	context.AfterFunc(ctx, f.changes.Stop)
	return f.changes, nil
}

// set stores a template with this value of maxPods, and reports no change to a watch.
func (f *fakeConfigMaps) set(maxPods string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.version++
	f.current = &corev1.ConfigMap{Data: map[string]string{"maxPods": maxPods}}
	f.current.ResourceVersion = strconv.Itoa(f.version)
}

func answer(t *testing.T, watcher *templates.ClusterWatcher) string {
	template, warnings, err := watcher.Get(klog.NewContext(t.Context(), logr.Discard()))
	if err != nil {
		return "refused"
	}
	return fmt.Sprintf("maxPods %d, %d warnings", template.MaxPods(), len(warnings))
}

func TestTheLastGoodTemplateIsUsed(t *testing.T) {
	cluster := new(fakeConfigMaps)
	watcher := &templates.ClusterWatcher{Client: cluster}
	for i, step := range []struct {
		maxPods string
		isDown  bool
		want    string
	}{
		{isDown: true, want: "refused"},
		{want: "maxPods 0, 0 warnings"},
		{maxPods: "broken", want: "refused"},
		{maxPods: "1", want: "maxPods 1, 0 warnings"},
		{maxPods: "broken", want: "maxPods 1, 1 warnings"},
		{maxPods: "2", want: "maxPods 2, 0 warnings"},
		{maxPods: "3", isDown: true, want: "maxPods 2, 1 warnings"},
	} {
		if step.maxPods != "" {
			cluster.set(step.maxPods)
		}
		cluster.isDown = step.isDown
		if got := answer(t, watcher); got != step.want {
			t.Errorf("step %d: got %s, want %s", i, got, step.want)
		}
	}
}

func TestAWatchSavesRequestsAndHidesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := new(fakeConfigMaps)
		cluster.set("1")
		watcher := &templates.ClusterWatcher{Client: cluster}
		go watcher.Run(t.Context())
		synctest.Wait()
		equal(t, answer(t, watcher), "maxPods 1, 0 warnings")
		equal(t, cluster.gets, 1)

		cluster.set("2")
		cluster.changes.Modify(cluster.current)
		synctest.Wait()
		equal(t, answer(t, watcher), "maxPods 2, 0 warnings")

		// A watch that has stalled is trusted for ten seconds at most.
		time.Sleep(time.Second)
		cluster.set("3")
		equal(t, answer(t, watcher), "maxPods 2, 0 warnings")
		time.Sleep(10 * time.Second)
		equal(t, answer(t, watcher), "maxPods 3, 0 warnings")
	})
}

func TestASlowAnswerDoesNotReplaceANewerOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := &fakeConfigMaps{delay: time.Second}
		cluster.set("1")
		watcher := &templates.ClusterWatcher{Client: cluster}
		slow := make(chan string)
		go func() { slow <- answer(t, watcher) }()
		time.Sleep(time.Millisecond)
		synctest.Wait()
		cluster.set("2")
		cluster.delay = 0
		equal(t, answer(t, watcher), "maxPods 2, 0 warnings")
		equal(t, <-slow, "maxPods 2, 0 warnings")
	})
}
