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
	// eventPeriod is how often a slow pod's events are read, and its node is checked for silence.
	eventPeriod = 2 * time.Second
	// unreachableLimit is how long a running pod may fail to answer before the start gives up.
	unreachableLimit = 10 * time.Second
)

// A podWait waits for one pod's wrapper to answer. It dials without waiting for the pod's status, which lags by a
// second, and watches that status only to notice a failure.
type podWait struct {
	*podStart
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
}

type dialResult struct {
	conn *dial.Conn
	err  error
}

// await returns a connection to the pod once its wrapper answers.
func (s *podStart) await(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &podWait{podStart: s}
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
	var updates <-chan podUpdate
	dialed := make(chan dialResult)
	events := time.NewTicker(eventPeriod)
	defer events.Stop()
	var uploaded <-chan error
	var uploadProgress <-chan int
	var notNeeded <-chan error
	isAbandoned := w.group.pool.newAbandonCheck()
	stopSearch := func() {}
	defer func() { stopSearch() }()
	for {
		w.notePod()
		if err := w.check(); err != nil {
			return nil, err
		}
		// A warm pod answers the first dial, and needs neither a watch nor a report.
		if w.state.Stage != podstate.Ready || w.dialErr != nil {
			// Report a ready pod that does not answer as Starting: its status is lagging.
			w.report(w.pod.Name, min(w.state.Stage, podstate.Starting), w.obstacle())
			if updates == nil {
				updates = w.group.pool.watch(ctx, w.pod)
			}
		}
		if w.mustUpload && !w.isUploader && podstate.IsCopying(w.pod) {
			uploaded, uploadProgress = w.beginUpload(ctx)
		}
		if w.state.Stage != podstate.Scheduling {
			stopSearch()
			notNeeded = nil
		} else if w.state.Cause != "" && notNeeded == nil && w.group.replicas == nil {
			notNeeded, stopSearch = w.beginRoomSearch(ctx)
		}
		var err error
		select {
		case err = <-notNeeded:
			err = w.giveUp(err)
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
			w.pod = cmp.Or(update.pod, w.pod)
			err = update.err
		case <-events.C:
			if w.awaitsOthersUpload() && w.group.replicas == nil && isAbandoned(ctx, w.pod) {
				w.group.pool.discard(w.pod)
				return nil, errGone
			}
			if w.maySkipSilent && w.isNodeSilent(ctx) {
				return nil, errUnreachable
			}
			err = w.readEvents(ctx)
			if w.state.Stage == podstate.Pulling && !w.awaitsOthersUpload() { // Read less often as a pull goes on.
				events.Reset(eventPeriod * (1 + time.Since(w.stageEntered)/(4*eventPeriod)))
			}
		case <-ctx.Done():
			err = w.giveUp(context.Cause(ctx))
		}
		if err != nil {
			return nil, err
		}
	}
}

// beginUpload uploads the wrapper in the background.
func (w *podWait) beginUpload(ctx context.Context) (result <-chan error, percents <-chan int) {
	w.isUploader = true
	done := make(chan error, 1)
	progress := make(chan int)
	pod := w.pod
	go func() {
		err := w.group.pool.uploader(ctx, pod, func(percent int) {
			select {
			case progress <- percent:
			case <-ctx.Done():
			}
		})
		if ctx.Err() == nil { // Otherwise the wait reports why it has ended.
			done <- err
		}
	}()
	return done, progress
}

// beginRoomSearch makes room in the background for a pod that has no node. It sends an error if the wait should end.
func (w *podWait) beginRoomSearch(ctx context.Context) (<-chan error, context.CancelFunc) {
	ctx, stop := context.WithCancel(ctx)
	result := make(chan error, 1)
	search := w.newRoomSearch()
	short := nodeShortage(w.pod)
	go func() { result <- search.awaitNode(ctx, short) }()
	return result, stop
}

// wasLeftByUploader reports whether a pod is broken only because the process that created it never uploaded the wrapper.
func (w *podWait) wasLeftByUploader() bool {
	return w.awaitsOthersUpload() && w.state.Reason == ""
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
func (w *podWait) check() error {
	stage := w.state.Stage
	silent := stage >= podstate.Starting && w.dialErr != nil && time.Since(w.stageEntered) > unreachableLimit
	switch {
	case stage == podstate.Broken && w.wasWarm: // It died before it was listed, so try a new pod.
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

// isNodeSilent reports whether the pod's node seems to be cut off: dials get no answer at all, or the kubelet has not
// picked the pod up.
func (w *podWait) isNodeSilent(ctx context.Context) bool {
	since := w.silentSince
	limit := silenceLimit
	switch {
	case w.state.Stage == podstate.Pulling && w.pod.Status.StartTime == nil:
		since = w.stageEntered
		limit = kubeletLimit
	case w.created && w.state.Stage == podstate.Ready && !w.isForwarded():
		return false // A NetworkPolicy is the likelier cause, and would block the next pod too.
	case w.created || w.state.Stage < podstate.Starting:
		limit = kubeletLimit
	}
	// Add a margin, since the limits are multiples of eventPeriod and a tick may come slightly early.
	silence := time.Since(since) + eventPeriod/10
	if since.IsZero() || silence < limit {
		return false
	}
	allowance, isLinkUp := w.group.pool.linkAllowance(ctx, w.pod)
	return isLinkUp && silence >= limit+allowance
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
func (w *podWait) abandon(state podstate.State) error {
	if w.group.replicas == nil {
		w.group.pool.discard(w.pod)
	}
	return fmt.Errorf("pod %s cannot start: %w", w.pod.Name, state.Err())
}

// giveUp returns the error for a wait whose context has ended.
func (w *podWait) giveUp(cause error) error {
	if w.isAdded && w.pod.Spec.NodeName == "" { // Delete the pod, since without a node it would never retire.
		w.group.pool.discard(w.pod)
		return errNotNeeded
	}
	if !errors.Is(cause, errNotInTime) {
		return cause
	}
	why := strings.ToLower(w.state.Stage.String())
	if w.obstacle() != "" {
		why = w.obstacle()
	} else if w.dialErr != nil {
		why += ", and the last try to connect gave: " + w.dialErr.Error()
	}
	// Keep a pod that is pulling its image, for the next call. Delete one without a node, since it would never retire.
	p := w.group.pool
	if w.pod.Spec.NodeName == "" && w.group.replicas == nil {
		p.discard(w.pod)
	}
	return problem.Errorf(problem.PodNotReady, "pod %s was not ready after %s: %s",
		w.pod.Name, p.options.ReadyTimeout, why)
}

func (w *podWait) obstacle() string {
	if w.state.Cause != "" && w.state.Stage == podstate.Scheduling {
		return w.state.String() + podspec.AffinityHint(w.pod)
	}
	if w.state.Cause != "" {
		return w.state.String()
	}
	return cmp.Or(w.uploadState, w.warning)
}

// readEvents looks for a cause in the pod's events. It returns an error if they show that the pod cannot start.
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
