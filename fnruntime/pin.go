package fnruntime

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A podLookUp is what a Spec needs from its registry.
type podLookUp struct {
	request     image.Request
	pullSecrets []corev1.LocalObjectReference
}

// A pinnedSpec is a plan's Spec for one digest.
type pinnedSpec struct {
	digest string
	spec   *podspec.Spec
}

// lookUpFor returns nil for a Spec that needs no look-up.
func lookUpFor(spec *podspec.Spec) (*podLookUp, error) {
	pod := spec.Pod("", 0, true)
	if !templating.NeedsImage(pod) {
		return nil, nil
	}
	request, err := podspec.ImageRequest(pod)
	if err != nil {
		return nil, err
	}
	return &podLookUp{request: request, pullSecrets: pod.Spec.ImagePullSecrets}, nil
}

// pin gives a podSet the digest that its tag had at the last look-up. A call waits only for the first.
func (e *engine) pin(ctx context.Context, set podSet) (podSet, error) {
	request := set.plan.lookUp.request
	config, err := e.configs.get(ctx, lookUp[image.Config]{
		key:      strings.TrimSpace(request.Image.String() + " " + request.Architecture),
		isDue:    func(last time.Time) bool { return e.config.Recheck.IsDue(request.Image, last, time.Now()) },
		load:     func(ctx context.Context) (image.Config, error) { return e.resolve(ctx, set) },
		onFailed: func(err error) { e.config.OnRecheckFailed(request.Image, err) },
	})
	if err != nil {
		return podSet{}, err
	}
	return set.pinnedTo(config)
}

// resolve also starts the pod, even if the caller has left by then.
func (e *engine) resolve(ctx context.Context, set podSet) (image.Config, error) {
	request := set.plan.lookUp.request
	// If a pull secret cannot be read, the registry's refusal will tell.
	request.Credentials, _ = podspec.PullCredentials(ctx, set.pool.Client(), set.pool.Namespace(), set.plan.lookUp.pullSecrets)
	config, err := e.config.Registry.Resolve(ctx, request)
	if err != nil {
		return image.Config{}, err
	}
	if config.Warning != "" {
		e.config.Warn(config.Warning)
	}
	if pinned, err := set.pinnedTo(config); err == nil {
		pinned.function().Prepare()
	}
	return config, nil
}

func (s podSet) pinnedTo(config image.Config) (podSet, error) {
	current := s.plan.pinned.Load()
	if current == nil || current.digest != config.Digest {
		spec, err := s.plan.spec.Pinned(config)
		if err != nil {
			return podSet{}, err
		}
		current = &pinnedSpec{digest: config.Digest, spec: spec}
		s.plan.pinned.Store(current)
	}
	s.spec = current.spec
	return s, nil
}
