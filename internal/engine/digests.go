package engine

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A DigestSource tells an Engine which digest an image's tag stands for.
type DigestSource interface {
	// Digest is called for each call, so it should answer from memory when it can. Requests whose Specs have the same
	// LookUpKey are about the same image.
	Digest(ctx context.Context, request DigestRequest) (Resolution, error)
}

// A DigestRequest asks for the digest of a Spec's image.
type DigestRequest struct {
	Spec *podspec.Spec
	// IsChecked is set if the tag may have moved, so that a running pod's digest is not a good enough answer.
	IsChecked bool
	// Running returns the pods that could take the Spec's calls, best first. It may make a request to the API server.
	Running func(context.Context) ([]*corev1.Pod, error)
}

// A Resolution is the answer to a DigestRequest.
type Resolution struct {
	// Digest is "" for an image that is never looked up.
	Digest string
	// Outdated are the pool's pods that run an earlier digest of the tag. Preparing the function retires them.
	Outdated []*corev1.Pod
}

// commandDigests is the DigestSource of one command. It resolves each image once.
type commandDigests struct {
	pool *pool.Pool
	// dir is Command.DigestDir.
	dir     string
	digests *memo[string, Resolution]
}

func (c *commandDigests) Digest(ctx context.Context, request DigestRequest) (Resolution, error) {
	key := request.Spec.LookUpKey()
	return c.digests.get(ctx, key, func(ctx context.Context) (Resolution, error) {
		if digest := c.readShared(key); digest != "" {
			klog.FromContext(ctx).V(4).Info("Using the digest that another process of this command resolved",
				"image", request.Spec.Image.String(), "digest", digest)
			return Resolution{Digest: digest}, nil
		}
		found, err := c.lookUp(ctx, request)
		if err != nil {
			return Resolution{}, err
		}
		return c.share(key, found)
	})
}

// lookUp takes the digest from a running pod if the tag need not be checked. Otherwise it asks the registry.
func (c *commandDigests) lookUp(ctx context.Context, request DigestRequest) (Resolution, error) {
	log := klog.FromContext(ctx).V(4).WithValues("image", request.Spec.Image.String())
	running, err := request.Running(ctx)
	if err != nil {
		return Resolution{}, err
	}
	known := ""
	if len(running) > 0 {
		known = podspec.Digest(running[0])
	}
	if known != "" && !request.IsChecked {
		log.Info("Using a running pod's digest without checking the tag", "pod", running[0].Name, "digest", known)
		return Resolution{Digest: known}, nil
	}
	log.Info("Looking up the tag", "runningDigest", known)
	digest, err := c.pool.Pods.Resolve(ctx, request.Spec, podclient.DigestQuery{Fresh: request.IsChecked, Known: known})
	if err != nil && known != "" {
		return Resolution{}, problem.Errorf(problem.TagUnchecked, "cannot tell whether %s has moved: %w", request.Spec.Image, err)
	}
	if err != nil {
		return Resolution{}, err
	}
	log.Info("Resolved the tag", "digest", digest)
	outdated := slices.DeleteFunc(slices.Clone(running), func(pod *corev1.Pod) bool {
		return !podspec.IsOurs(pod) || podspec.Digest(pod) == digest
	})
	return Resolution{Digest: digest, Outdated: outdated}, nil
}

func (c *commandDigests) file(key string) string {
	return filepath.Join(c.dir, fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))))
}

// readShared returns the digest that another process of the command has resolved, or "".
func (c *commandDigests) readShared(key string) string {
	if c.dir == "" {
		return ""
	}
	digest, _ := os.ReadFile(c.file(key)) // The file is missing until a process has resolved the image.
	return string(digest)
}

// share publishes a digest to the command's other processes. If one of them published first, share returns its digest.
func (c *commandDigests) share(key string, found Resolution) (Resolution, error) {
	if c.dir == "" {
		return found, nil
	}
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return Resolution{}, err
	}
	// Publish by a hard link, which is atomic and fails if the name exists.
	own := c.file(rand.Text())
	if err := os.WriteFile(own, []byte(found.Digest), 0o600); err != nil {
		return Resolution{}, err
	}
	err := os.Link(own, c.file(key))
	if errors.Is(err, fs.ErrExist) {
		return Resolution{Digest: c.readShared(key)}, nil
	}
	return found, err
}
