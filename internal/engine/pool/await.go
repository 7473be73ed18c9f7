package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

const (
	// checkPeriod is how often checkSlowPod runs.
	checkPeriod = 2 * time.Second
	// unreachableLimit is how long a running pod may fail to answer before the start gives up.
	unreachableLimit = 10 * time.Second
)

// A podWait waits for one pod's wrapper to answer. It dials without waiting for the pod's status, which lags by a
// second, and watches that status only to notice a failure.
type podWait struct {
	*podStart
	// fail ends the wait with an error. Its background tasks call it.
	fail  context.CancelCauseFunc
	route dial.Route
	// dialing is set during a dial. dialErr is the last dial's error, and dialEnded is when it failed.
	dialing   bool
	dialErr   error
	dialEnded time.Time
	// warning is the pod's latest warning event.
	warning string
	// uploadState describes an upload of the wrapper that has lasted over a second.
	uploadState string
	// initialized is when the init containers were seen to be done.
	initialized time.Time
	// state is the pod's current state, and stageEntered is when its stage began.
	state        podstate.State
	stageEntered time.Time
	// wasWarm is set if the pod is the pool's own, and was ready when it was listed.
	wasWarm bool
	// isUploader is set if this wait uploads the pod's wrapper.
	isUploader bool
	// lackedUploader is set if another process's upload had not begun at the last check.
	lackedUploader bool
	// stopRoomSearch is set once the pod has been found unschedulable.
	stopRoomSearch context.CancelFunc
}

type dialResult struct {
	conn *dial.Conn
	err  error
}

// await returns a connection to the pod once its wrapper answers.
func (s *podStart) await(ctx context.Context) (*connection, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	w := &podWait{podStart: s, fail: fail}
	w.wasWarm = s.group.replicas == nil && podstate.Diagnose(s.pod).Stage == podstate.Ready
	conn, err := w.run(ctx)
	if err != nil {
		if w.route != nil {
			w.route.Close()
		}
		return nil, err
	}
	if s.reported.Pod != "" { // The wrapper may answer before the status shows that it runs.
		s.report(s.pod.Name, podstate.Starting, "")
	}
	return &connection{Conn: conn, Pod: s.pod, route: w.route}, nil
}

func (w *podWait) run(ctx context.Context) (*dial.Conn, error) {
	versions := make(chan *corev1.Pod)
	watch := sync.OnceFunc(func() {
		pod := w.pod
		go func() { w.fail(w.group.pool.Pods.Watch(ctx, pod, versions)) }()
	})
	dialed := make(chan dialResult)
	uploaded := make(chan int)
	checks := time.NewTicker(checkPeriod)
	defer checks.Stop()
	for {
		w.notePod()
		err := w.check(ctx)
		if err != nil {
			return nil, err
		}
		// A warm pod answers the first dial, and needs neither a watch nor a report.
		if w.state.Stage != podstate.Ready || w.dialErr != nil {
			// Report a ready pod that does not answer as Starting: its status is lagging.
			w.report(w.pod.Name, min(w.state.Stage, podstate.Starting), w.obstacle())
			watch()
		}
		if w.mustUpload && !w.isUploader && podstate.IsCopying(w.pod) {
			w.isUploader = true
			go w.upload(ctx, w.pod, uploaded)
		}
		w.searchRoomWhileUnscheduled(ctx)
		select {
		case <-w.nextDial():
			w.dialing = true
			w.silentSince = cmp.Or(w.silentSince, time.Now())
			go dialOnce(ctx, w.route, w.target(), dialed)
		case result := <-dialed:
			if result.err == nil {
				return result.conn, nil
			}
			err = w.noteDialError(result.err)
		case percent, isUploading := <-uploaded:
			w.uploadState = fmt.Sprintf("uploading the wrapper, %d%%", percent/10*10)
			if !isUploading {
				w.uploadState = ""
				w.mustUpload = false
				uploaded = nil
			}
		case w.pod = <-versions:
		case <-checks.C:
			err = w.checkSlowPod(ctx)
			if w.state.Stage == podstate.Pulling && !w.awaitsOthersUpload() { // Check less often as a pull goes on.
				checks.Reset(checkPeriod * (1 + time.Since(w.stageEntered)/(4*checkPeriod)))
			}
		case <-ctx.Done():
			err = w.giveUp(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
}

// upload sends the percentage of the wrapper that has reached the pod, and closes the channel when all of it has.
func (w *podWait) upload(ctx context.Context, pod *corev1.Pod, percents chan<- int) {
	err := w.group.pool.upload(ctx, pod, func(percent int) {
		select {
		case percents <- percent:
		case <-ctx.Done():
		}
	})
	if err != nil {
		w.fail(err)
		return
	}
	close(percents)
}

// searchRoomWhileUnscheduled makes room in the background, from when the scheduler has found none until it has.
func (w *podWait) searchRoomWhileUnscheduled(ctx context.Context) {
	isUnschedulable := w.state.Stage == podstate.Scheduling && w.state.Cause != ""
	switch {
	case w.stopRoomSearch != nil && w.state.Stage != podstate.Scheduling:
		w.stopRoomSearch()
	case w.stopRoomSearch == nil && isUnschedulable && w.group.replicas == nil:
		ctx, w.stopRoomSearch = context.WithCancel(ctx)
		short := podclient.NodeShortage(w.pod)
		go func() {
			if err := w.newRoomSearch().awaitNode(ctx, short); ctx.Err() == nil {
				w.fail(err)
			}
		}()
	}
}

func (w *podWait) awaitsOthersUpload() bool {
	return podspec.TakesUpload(w.pod) && !w.mustUpload && !w.isUploader && !podstate.IsInitialized(w.pod)
}

func (w *podWait) notePod() {
	state := podstate.Diagnose(w.pod)
	if state.Stage != w.state.Stage || w.stageEntered.IsZero() {
		w.stageEntered = time.Now()
	}
	w.state = state
	if w.initialized.IsZero() && podstate.IsInitialized(w.pod) {
		w.initialized = time.Now()
	}
	if w.route == nil && (state.Stage == podstate.Ready || !podspec.NeedsReady(w.pod)) {
		w.route = w.group.pool.options.Router.Route(w.pod, w.group.spec)
	}
}

// check returns an error if the pod will never answer.
func (w *podWait) check(ctx context.Context) error {
	stage := w.state.Stage
	silent := stage >= podstate.Starting && w.dialErr != nil && time.Since(w.stageEntered) > unreachableLimit
	switch {
	case stage == podstate.Broken && w.wasWarm: // It died before it was listed, so try a new pod.
		return podclient.ErrGone
	case stage == podstate.Broken && w.awaitsOthersUpload() && w.state.Reason == "": // Its creator never uploaded.
		w.discard(ctx)
		return podclient.ErrGone
	case stage == podstate.Broken:
		return w.abandon(ctx, w.state)
	case stage == podstate.Finished || stage == podstate.Terminating:
		return podclient.ErrGone
	case silent && stage == podstate.Ready && w.isSandboxed():
		return problem.Errorf(problem.Sandboxed, "pod %s is ready, but port-forward cannot reach a port inside its runtime class %q, "+
			"as with gVisor and Kata: %w", w.pod.Name, *w.pod.Spec.RuntimeClassName, w.dialErr)
	case silent && w.maySkipSilent && !w.created && !w.isSandboxed():
		return errUnreachable
	case silent && stage == podstate.Ready:
		return fmt.Errorf("pod %s is ready, but its port %d cannot be reached: %w",
			w.pod.Name, podspec.Port(w.pod), w.dialErr)
	}
	return nil
}

func (w *podWait) isForwarded() bool {
	_, isForwarded := w.group.pool.options.Router.(*PortForward)
	return isForwarded
}

func (w *podWait) isSandboxed() bool {
	return w.isForwarded() && ptr.Deref(w.pod.Spec.RuntimeClassName, "") != ""
}

// nextDial returns a timer for the next dial, or nil if none is due. Dials cost the node time, so they are frequent only
// right after the init containers have ended, when the wrapper is about to listen.
func (w *podWait) nextDial() <-chan time.Time {
	if w.route == nil || w.dialing || w.mustUpload {
		return nil
	}
	waited := time.Since(w.stageEntered)
	delay := max(waited/4, 500*time.Millisecond)
	if !w.initialized.IsZero() {
		delay = max(min(waited, time.Since(w.initialized))/10, 20*time.Millisecond)
	}
	return time.After(time.Until(w.dialEnded.Add(delay)))
}

func dialOnce(ctx context.Context, route dial.Route, target dial.Target, result chan<- dialResult) {
	conn, err := dial.Connect(ctx, route, target)
	select {
	case result <- dialResult{conn: conn, err: err}:
	case <-ctx.Done():
		if conn != nil {
			conn.Close()
		}
	}
}

func (w *podWait) noteDialError(err error) error {
	w.dialing = false
	w.dialErr = err
	w.dialEnded = time.Now()
	w.group.log.V(6).Info("The pod does not answer yet", "pod", w.pod.Name, "err", err)
	if !isTimeout(err) {
		w.silentSince = time.Time{}
	}
	if problem.ReasonOf(err) != "" { // The fault is not in the pod, so another dial would not help.
		return err
	}
	return nil
}

// abandon deletes a pod that cannot start, so that the next attempt need not wait for the kubelet's back-off.
func (w *podWait) abandon(ctx context.Context, state podstate.State) error {
	w.discard(ctx)
	return fmt.Errorf("pod %s cannot start: %w", w.pod.Name, state.Err())
}

// giveUp returns the error for a wait whose context has ended. It keeps a pod that is pulling its image, for the next
// call. It deletes one that has no node, since that would never retire, unless the next command may still need it.
func (w *podWait) giveUp(ctx context.Context) error {
	cause := context.Cause(ctx)
	isLate := errors.Is(cause, errNotInTime)
	if w.pod.Spec.NodeName == "" && (isLate || w.record.isAdded) {
		w.discard(ctx)
	}
	if !isLate {
		return cause
	}
	why := strings.ToLower(w.state.Stage.String())
	if w.obstacle() != "" {
		why = w.obstacle()
	} else if w.dialErr != nil {
		why += ", and the last try to connect gave: " + w.dialErr.Error()
	}
	return problem.Errorf(problem.PodNotReady, "pod %s was not ready after %s: %s",
		w.pod.Name, w.group.pool.options.ReadyTimeout, why)
}

func (w *podWait) obstacle() string {
	if hint := podspec.AffinityHint(w.pod); hint != "" && w.state.Stage == podstate.Scheduling {
		return hint + "; " + w.state.Cause
	}
	if w.state.Cause != "" {
		return w.state.String()
	}
	return cmp.Or(w.uploadState, w.warning)
}

// checkSlowPod looks for causes that the pod's status does not show. It returns an error if the pod will never answer.
func (w *podWait) checkSlowPod(ctx context.Context) error {
	client := w.group.pool.Pods
	// A creator attaches as soon as the copy container runs, so one that has not after two checks has died.
	// Replacing its pod does no harm even if it was only slow.
	lackedUploader := w.lackedUploader
	w.lackedUploader = w.awaitsOthersUpload() && w.group.replicas == nil && client.LacksUploader(ctx, w.pod)
	if lackedUploader && w.lackedUploader {
		client.ForceDelete(ctx, w.pod)
		return podclient.ErrGone
	}
	if w.maySkipSilent && w.isNodeSilent(ctx) {
		return errUnreachable
	}
	w.warning = ""
	if w.state.Stage != podstate.Pulling {
		return nil
	}
	state := podstate.Investigate(ctx, client.Kube, w.pod)
	if state.Stage == podstate.Broken {
		return w.abandon(ctx, state)
	}
	w.warning = state.Cause
	return nil
}
