package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A resolution is the one digest by which a command knows an image.
type resolution struct {
	// digest is "" for an image that is not looked up.
	digest string
	// outdated are the pods that ran another digest before the tag was checked.
	outdated []*corev1.Pod
}

// resolve gives every Plan of an image the same answer. Running are the pods that might take its calls, best first.
func (e *Engine) resolve(ctx context.Context, pods *pool.Pool, plan Plan, running []*corev1.Pod) (resolution, error) {
	if digest := plan.Spec.Image.Digest(); digest != "" || !plan.IsPinned {
		return resolution{digest: digest}, nil
	}
	key := plan.Spec.LookUpKey()
	return e.digests.get(ctx, key, func(ctx context.Context) (resolution, error) {
		if digest := e.sharedDigest(key); digest != "" {
			return resolution{digest: digest}, nil
		}
		found, err := lookUp(ctx, pods, plan, running)
		if err != nil {
			return resolution{}, err
		}
		return e.share(key, found)
	})
}

func lookUp(ctx context.Context, pods *pool.Pool, plan Plan, running []*corev1.Pod) (resolution, error) {
	known := digestOfFirst(running)
	if known != "" && !plan.IsChecked {
		return resolution{digest: known}, nil
	}
	digest, err := pods.Resolve(ctx, plan.Spec, pool.Question{Fresh: plan.IsChecked, Known: known})
	if err != nil && known != "" {
		return resolution{}, problem.Errorf(problem.TagUnchecked, "cannot tell whether %s has moved: %w", plan.Spec.Image, err)
	}
	if err != nil {
		return resolution{}, err
	}
	outdated := slices.DeleteFunc(slices.Clone(running), func(pod *corev1.Pod) bool {
		return !podspec.IsOurs(pod) || podspec.Digest(pod) == digest
	})
	return resolution{digest: digest, outdated: outdated}, nil
}

func digestOfFirst(pods []*corev1.Pod) string {
	if len(pods) == 0 {
		return ""
	}
	return podspec.Digest(pods[0])
}

func (e *Engine) digestFile(key string) string {
	return filepath.Join(e.config.DigestDir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))))
}

// sharedDigest returns what another process of the command has resolved, or "".
func (e *Engine) sharedDigest(key string) string {
	if e.config.DigestDir == "" {
		return ""
	}
	digest, _ := os.ReadFile(e.digestFile(key)) // none has yet
	return string(digest)
}

// share offers a resolution to the command's other processes. If one of them was first, it returns that one's.
func (e *Engine) share(key string, found resolution) (resolution, error) {
	if e.config.DigestDir == "" {
		return found, nil
	}
	if err := os.MkdirAll(e.config.DigestDir, 0o700); err != nil {
		return resolution{}, err
	}
	// A link appears whole, and fails if its name is taken.
	own := e.digestFile(key + e.salt)
	if err := os.WriteFile(own, []byte(found.digest), 0o600); err != nil {
		return resolution{}, err
	}
	err := os.Link(own, e.digestFile(key))
	if errors.Is(err, fs.ErrExist) {
		return resolution{digest: e.sharedDigest(key)}, nil
	}
	return found, err
}
