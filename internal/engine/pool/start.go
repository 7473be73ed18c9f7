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

// A start takes one pod from nothing, or from a listing, to a connection.
type start struct {
	group *Group
	// pod is nil for one that is to be created, in the slot.
	pod       *corev1.Pod
	slot      int
	mayCreate bool
	// isAdded is set if the pod is created for load. No call depends on it.
	isAdded bool
	// onCreated, if set, is called once the pod exists or its creation has failed.
	onCreated func()
	// isFirst is set for the Group's first start, and mayPassOver if a silent pod is to give errUnreachable.
	isFirst     bool
	mayPassOver bool
	// nodeToAvoid has had a silent pod, or is "".
	nodeToAvoid string

	// created is set if the pod was not listed. silentSince is when the tries to connect began to go unanswered.
	created     bool
	silentSince time.Time
	// mustUpload is set until the pod, which this start has created, has its wrapper.
	mustUpload bool
	// reported is the last Progress.
	reported Event
}

func (s *start) run(ctx context.Context) (*connection, error) {
	p := s.group.pool
	ctx, cancel := context.WithTimeoutCause(ctx, p.options.ReadyTimeout, errNotInTime)
	defer cancel()
	defer s.reportEnd()
	s.created = s.pod == nil
	if err := s.ensurePod(ctx); err != nil {
		return nil, err
	}
	if !s.created && s.mayPassOver && s.nodeToAvoid != "" && s.pod.Spec.NodeName == s.nodeToAvoid {
		return nil, errUnreachable
	}
	defer func() {
		if s.mustUpload { // nobody else would finish it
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
func (s *start) ensurePod(ctx context.Context) (err error) {
	if s.onCreated != nil {
		defer s.onCreated()
	}
	if s.pod == nil {
		s.pod, err = s.create(ctx)
	}
	return err
}

// ensureService creates the pod's Service, if its Spec has one.
func (s *start) ensureService(ctx context.Context) error {
	if s.group.replicas != nil {
		return nil
	}
	if service := s.group.spec.Service(s.pod); service != nil {
		return s.group.pool.createService(ctx, service)
	}
	return nil
}

// connectWithoutGreeting saves the round trip of hearing that the wrapper is there, for a pod that is listed as ready.
// It returns nil where that does not apply. If the wrapper is not
// there after all, the call is lost before it begins, and the next start is a careful one.
func (s *start) connectWithoutGreeting(ctx context.Context) *connection {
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

func (s *start) target() dial.Target {
	return dial.Target{
		PodUID:   string(s.pod.UID),
		Token:    podspec.Token(s.pod),
		Image:    s.group.imageIn(s.pod),
		Ours:     podspec.IsOurs(s.pod),
		KeepWarm: true,
	}
}

func (s *start) report(pod string, stage podstate.Stage, obstacle string) {
	event := Event{Kind: Progress, Image: s.group.image, Pod: pod, Stage: stage, Obstacle: obstacle}
	if event != s.reported && !s.isAdded {
		s.reported = event
		s.group.pool.options.Observe(event)
	}
}

func (s *start) reportEnd() {
	if s.reported.Pod != "" {
		s.group.pool.options.Observe(Event{Kind: StartEnded, Image: s.group.image, Pod: s.reported.Pod})
	}
}
