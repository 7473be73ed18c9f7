package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

const (
	// eventPeriod is how often the events of a pod that is slow to start are read, and its silence is judged.
	eventPeriod = 2 * time.Second
	// unreachableLimit is how long a pod that runs may fail to answer.
	unreachableLimit = 10 * time.Second
)

// A podWait is the wait for one pod to answer. It dials without waiting for the
// pod's status, which lags by a second, and watches that status only for failure.
type podWait struct {
	*start
	route dial.Route
	// dialing is set while a try is under way. dialErr is the last one's error, and dialEnded its time.
	dialing   bool
	dialErr   error
	dialEnded time.Time
	// warning is the pod's latest warning event.
	warning string
	// uploadState is set while an upload has been under way for over a second.
	uploadState string
	// initialized is when the init containers were seen to be done.
	initialized time.Time
	// state is the pod's current state, and stageEntered is when its stage began.
	state        podstate.State
	stageEntered time.Time
	// wasWarm is set for a pod of the pool that was listed as ready.
	wasWarm bool
	// isUploader is set if the pod gets its wrapper from this wait.
	isUploader bool
}

type dialResult struct {
	conn *dial.Conn
	err  error
}

func (s *start) await(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &podWait{start: s}
	w.wasWarm = s.group.replicas == nil && podstate.Diagnose(s.pod).Stage == podstate.Ready
	conn, err := w.run(ctx)
	if err != nil {
		if w.route != nil {
			w.route.Close()
		}
		return nil, err
	}
	if s.reported.Pod != "" { // the wrapper answers before its status says that it runs
		s.report(s.pod.Name, podstate.Starting, "")
	}
	return &connection{Conn: conn, Pod: s.pod, route: w.route}, nil
}

func (w *podWait) run(ctx context.Context) (*dial.Conn, error) {
	var updates <-chan podUpdate
	dialed := make(chan dialResult)
	events := time.NewTicker(eventPeriod)
	defer events.Stop()
	uploaded, uploadProgress := w.beginUpload(ctx)
	for {
		w.notePod()
		if err := w.check(); err != nil {
			return nil, err
		}
		// A warm pod answers the first dial, and needs neither a watch nor a report.
		if w.state.Stage != podstate.Ready || w.dialErr != nil {
			// One that is listed as ready and does not answer is on its way out or in.
			w.report(w.pod.Name, min(w.state.Stage, podstate.Starting), w.obstacle())
			if updates == nil {
				updates = w.group.pool.watch(ctx, w.pod)
			}
		}
		var err error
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
		case err = <-uploaded:
			w.mustUpload = err != nil
			w.uploadState = ""
		case percent := <-uploadProgress:
			w.uploadState = fmt.Sprintf("uploading the wrapper, %d%%", percent/10*10)
		case update := <-updates:
			w.pod = update.pod
			err = update.err
		case <-events.C:
			if w.mayPassOver && w.isNodeSilent(ctx) {
				return nil, errUnreachable
			}
			if w.group.replicas == nil && !podspec.IsAdded(w.pod) && podstate.LacksRoom(w.pod) {
				w.group.pool.retireAdded(ctx)
			}
			err = w.readEvents(ctx)
		case <-ctx.Done():
			err = w.giveUp(context.Cause(ctx))
		}
		if err != nil {
			return nil, err
		}
	}
}

// beginUpload returns nil channels for a pod that needs no upload from this start.
func (w *podWait) beginUpload(ctx context.Context) (result <-chan error, percents <-chan int) {
	if !w.mustUpload {
		return nil, nil
	}
	w.isUploader = true
	done := make(chan error, 1)
	progress := make(chan int)
	pod := w.pod
	go func() {
		err := w.group.pool.upload(ctx, pod, func(percent int) {
			select {
			case progress <- percent:
			case <-ctx.Done():
			}
		})
		if ctx.Err() == nil { // otherwise the wait knows better why it has ended
			done <- err
		}
	}()
	return done, progress
}

// wasLeftByUploader holds for a broken pod whose creator, another process, did not give it the wrapper.
func (w *podWait) wasLeftByUploader() bool {
	return podspec.TakesUpload(w.pod) && !w.isUploader && !podstate.IsInitialized(w.pod) && w.state.Reason == ""
}

func (w *podWait) notePod() {
	state := podstate.Diagnose(w.pod)
	if state.Stage != w.state.Stage {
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

// check returns an error if there is no use in waiting.
func (w *podWait) check() error {
	stage := w.state.Stage
	silent := stage >= podstate.Starting && w.dialErr != nil && time.Since(w.stageEntered) > unreachableLimit
	switch {
	case stage == podstate.Broken && w.wasWarm: // it died before this caller came, so a new one may do
		return errGone
	case stage == podstate.Broken && w.wasLeftByUploader():
		w.group.pool.discard(w.pod)
		return errGone
	case stage == podstate.Broken:
		return w.abandon(w.state)
	case stage == podstate.Finished || stage == podstate.Terminating:
		return errGone
	case silent && stage == podstate.Ready && w.isSandboxed():
		return problem.Errorf(problem.Sandboxed, "pod %s is ready, but port-forward cannot reach a port inside its runtime class %q, "+
			"as with gVisor and Kata: %w", w.pod.Name, *w.pod.Spec.RuntimeClassName, w.dialErr)
	case silent && w.mayPassOver && !w.created && !w.isSandboxed():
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

// isNodeSilent holds for a pod whose tries to connect get no answer at all, and for one that its kubelet has not seen.
func (w *podWait) isNodeSilent(ctx context.Context) bool {
	since := w.silentSince
	limit := silenceLimit
	switch {
	case w.state.Stage == podstate.Pulling && w.pod.Status.StartTime == nil:
		since = w.stageEntered
		limit = kubeletLimit
	case w.created && w.state.Stage == podstate.Ready && !w.isForwarded():
		return false // a NetworkPolicy is likelier, and would silence the next pod too
	case w.created || w.state.Stage < podstate.Starting:
		limit = kubeletLimit
	}
	// The ticks come at even multiples of the limit, give or take a moment.
	silence := time.Since(since) + eventPeriod/10
	if since.IsZero() || silence < limit {
		return false
	}
	allowance, isLinkUp := w.group.pool.linkAllowance(ctx, w.pod)
	return isLinkUp && silence >= limit+allowance
}

// nextDial comes soon only when an answer is due: the kubelet reports the init containers'
// end just before it starts the function's. Tries cost the node time that the start needs.
func (w *podWait) nextDial() <-chan time.Time {
	if w.route == nil || w.dialing || w.mustUpload {
		return nil
	}
	delay := 500 * time.Millisecond
	if !w.initialized.IsZero() {
		delay = min(max(time.Since(w.initialized)/10, 20*time.Millisecond), time.Second)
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
	if !isTimeout(err) {
		w.silentSince = time.Time{}
	}
	if problem.ReasonOf(err) != "" { // it is no fault of the pod's
		return err
	}
	return nil
}

// abandon deletes a pod that cannot start, so that the next try is not held by the kubelet's back-off.
func (w *podWait) abandon(state podstate.State) error {
	if w.group.replicas == nil {
		w.group.pool.discard(w.pod)
	}
	return fmt.Errorf("pod %s cannot start: %w", w.pod.Name, state.Err())
}

func (w *podWait) giveUp(cause error) error {
	if !errors.Is(cause, errNotInTime) {
		if w.isAdded && w.pod.Spec.NodeName == "" { // the load is over, and it would never retire
			w.group.pool.discard(w.pod)
		}
		return cause
	}
	why := strings.ToLower(w.state.Stage.String())
	if w.obstacle() != "" {
		why = w.obstacle()
	} else if w.dialErr != nil {
		why += ", and the last try to connect gave: " + w.dialErr.Error()
	}
	// One that is pulling goes on warming. One without a node would never retire.
	p := w.group.pool
	if w.pod.Spec.NodeName == "" && w.group.replicas == nil {
		p.discard(w.pod)
	}
	return problem.Errorf(problem.PodNotReady, "pod %s was not ready after %s: %s",
		w.pod.Name, p.options.ReadyTimeout, why)
}

func (w *podWait) obstacle() string {
	if w.state.Cause != "" {
		return w.state.String()
	}
	return cmp.Or(w.uploadState, w.warning)
}

func (w *podWait) readEvents(ctx context.Context) error {
	w.warning = ""
	if w.state.Stage != podstate.Pulling {
		return nil
	}
	state := podstate.Investigate(ctx, w.group.pool.options.Client, w.pod)
	if state.Stage == podstate.Broken {
		return w.abandon(state)
	}
	w.warning = state.Cause
	return nil
}
