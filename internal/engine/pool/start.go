package pool

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

var (
	errUnreachable = errors.New("the pod does not answer")
	errNotInTime   = errors.New("the pod was not ready in time")
)

// A podStart creates or adopts one pod, and connects to it.
type podStart struct {
	group *Group
	// record is guarded by the Pool's mutex, except for isAdded. No call depends on an added pod.
	record *record
	// pod is nil until it has been created, in the slot.
	pod  *corev1.Pod
	slot int
	// created is set if the pod did not come from a listing. mayCreate is false if a lost pod must not be replaced.
	created   bool
	mayCreate bool
	// isFirst is set for the Group's first start.
	isFirst bool
	// If maySkipSilent is set, the start fails with errUnreachable when the pod does not answer.
	maySkipSilent bool
	// nodeToAvoid is a node on which a pod has recently stopped answering, or "".
	nodeToAvoid string

	// silentSince is when dials began to time out.
	silentSince time.Time
	// mustUpload is set while a pod that this start has created still lacks its wrapper.
	mustUpload bool
	// reported is the last Progress event.
	reported Event
}

func (s *podStart) run(ctx context.Context) (conn *connection, err error) {
	g := s.group
	ctx, cancel := context.WithTimeoutCause(ctx, g.pool.options.ReadyTimeout, errNotInTime)
	defer cancel()
	defer s.reportEnd()
	if s.created {
		if s.pod, err = s.create(ctx); err != nil {
			return nil, err
		}
	} else if s.maySkipSilent && s.nodeToAvoid != "" && s.pod.Spec.NodeName == s.nodeToAvoid {
		return nil, errUnreachable
	}
	defer func() {
		if s.mustUpload { // No other process would finish the upload.
			g.pool.Pods.ForceDelete(ctx, s.pod)
		}
	}()
	if err := s.ensureService(ctx); err != nil {
		return nil, err
	}
	if conn = s.connectWithoutGreeting(ctx); conn == nil {
		if conn, err = s.await(ctx); err != nil {
			return nil, err
		}
	}
	if g.replicas == nil && !g.identity().Matches(conn.Pod) { // Its image was changed while it started.
		conn.close()
		return nil, podclient.ErrGone
	}
	conn.givesOnlyInput = podclient.GivesOnlyInput(conn.Pod)
	return conn, nil
}

// discard deletes the pod, unless somebody else manages it.
func (s *podStart) discard(ctx context.Context) {
	if s.group.replicas == nil {
		s.group.pool.Pods.Discard(ctx, s.pod)
	}
}

// ensureService creates the pod's Service, if its Spec has one.
func (s *podStart) ensureService(ctx context.Context) error {
	if s.group.replicas != nil {
		return nil
	}
	if service := s.group.spec.Service(s.pod); service != nil {
		return s.group.pool.Pods.CreateService(ctx, service)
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
	if event != s.reported && !s.record.isAdded {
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
