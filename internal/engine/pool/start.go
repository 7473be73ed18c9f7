package pool

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

var (
	errGone        = errors.New("the pod went away while it was starting")
	errUnreachable = errors.New("the pod does not answer")
	errNotInTime   = errors.New("the pod was not ready in time")
)

// A podStart creates or adopts one pod, and connects to it.
type podStart struct {
	group *Group
	// pod is nil until it has been created, in the slot.
	pod  *corev1.Pod
	slot int
	// mayCreate is false if a lost pod must not be replaced. isSinglePod is Policy.SinglePod.
	mayCreate   bool
	isSinglePod bool
	// isAdded is set if the pod is created for load. No call depends on such a pod.
	isAdded bool
	// onCreated, if set, is called once the pod exists or its creation has failed.
	onCreated func()
	// isFirst is set for the Group's first start.
	isFirst bool
	// If maySkipSilent is set, the start fails with errUnreachable when the pod does not answer.
	maySkipSilent bool
	// nodeToAvoid is a node on which a pod has recently stopped answering, or "".
	nodeToAvoid string

	// created is set if the pod did not come from a listing. silentSince is when dials began to time out.
	created     bool
	silentSince time.Time
	// lackedRoom is set once a quota or the scheduler has had no room for the pod.
	lackedRoom bool
	// mustUpload is set while a pod that this start has created still lacks its wrapper.
	mustUpload bool
	// reported is the last Progress event.
	reported Event
}

func (s *podStart) run(ctx context.Context) (*connection, error) {
	p := s.group.pool
	ctx, cancel := context.WithTimeoutCause(ctx, p.options.ReadyTimeout, errNotInTime)
	defer cancel()
	defer s.reportEnd()
	s.created = s.pod == nil
	if err := s.ensurePod(ctx); err != nil {
		return nil, err
	}
	if !s.created && s.maySkipSilent && s.nodeToAvoid != "" && s.pod.Spec.NodeName == s.nodeToAvoid {
		return nil, errUnreachable
	}
	defer func() {
		if s.mustUpload { // No other process would finish the upload.
			p.discard(s.pod)
		}
	}()
	if err := s.ensureService(ctx); err != nil {
		return nil, err
	}
	conn := s.connectWithoutGreeting(ctx)
	if conn == nil {
		var err error
		if conn, err = s.await(ctx); err != nil {
			return nil, err
		}
	}
	if !s.group.matches(conn.Pod) { // Its image was changed while it started.
		conn.close()
		return nil, errGone
	}
	conn.since = time.Now()
	conn.givesOnlyInput = givesOnlyInput(conn.Pod)
	return conn, nil
}

// ensurePod creates the pod, unless it came from a listing.
func (s *podStart) ensurePod(ctx context.Context) (err error) {
	if s.onCreated != nil {
		defer s.onCreated()
	}
	if s.pod == nil {
		s.pod, err = s.create(ctx)
	}
	return err
}

// ensureService creates the pod's Service, if its Spec has one.
func (s *podStart) ensureService(ctx context.Context) error {
	if s.group.replicas != nil {
		return nil
	}
	if service := s.group.spec.Service(s.pod); service != nil {
		return s.group.pool.createService(ctx, service)
	}
	return nil
}

// connectWithoutGreeting connects to a pod that was listed as ready without waiting for the wrapper's greeting, which
// saves a round trip. It returns nil if that does not apply. If no wrapper is there after all, the call is lost before
// it starts, and the next start waits for the greeting.
func (s *podStart) connectWithoutGreeting(ctx context.Context) *connection {
	if !s.isFirst || podstate.Diagnose(s.pod).Stage != podstate.Ready {
		return nil
	}
	route := s.group.pool.options.Router.Route(s.pod, s.group.spec)
	// A connection inside the cluster has no round trip worth saving.
	if _, inCluster := route.(dial.Address); inCluster {
		return nil
	}
	s.silentSince = time.Now()
	ctx, cancel := context.WithTimeout(ctx, silenceLimit/2)
	defer cancel()
	conn, err := dial.Open(ctx, route, s.target())
	if err != nil {
		if ctx.Err() == nil {
			s.silentSince = time.Time{}
		}
		route.Close()
		return nil
	}
	return &connection{Conn: conn, Pod: s.pod, route: route}
}

func (s *podStart) target() dial.Target {
	return dial.Target{
		PodUID:   string(s.pod.UID),
		Token:    podspec.Token(s.pod),
		Image:    s.group.imageIn(s.pod),
		Ours:     podspec.IsOurs(s.pod),
		KeepWarm: true,
	}
}

func (s *podStart) report(pod string, stage podstate.Stage, obstacle string) {
	event := Event{Kind: Progress, Image: s.group.image, Pod: pod, Stage: stage, Obstacle: obstacle}
	if event != s.reported && !s.isAdded {
		s.reported = event
		s.group.log.V(4).Info("Waiting for a pod", "pod", pod, "stage", stage.String(), "obstacle", obstacle)
		s.group.pool.options.Observe(event)
	}
}

func (s *podStart) reportEnd() {
	if s.reported.Pod != "" {
		s.group.pool.options.Observe(Event{Kind: StartEnded, Image: s.group.image, Pod: s.reported.Pod})
	}
}
