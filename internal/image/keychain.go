package image

import (
	"context"
	"regexp"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"k8s.io/klog/v2"
)

// missingHelper finds the name of a credential helper that is not installed, in the error of Docker's library.
var missingHelper = regexp.MustCompile(`"(docker-credential-[\w.-]{1,64})": executable file not found`)

// A lenientKeychain gives anonymous access if the keychain behind it fails, since a public image needs
// no credentials. Docker Desktop, once removed, leaves a config that names a missing credential helper.
type lenientKeychain struct {
	// next may be nil.
	next authn.Keychain
	// failure describes the last failure of next, in words that are safe to show.
	failure atomic.Pointer[string]
}

// Resolve implements authn.Keychain.
func (k *lenientKeychain) Resolve(target authn.Resource) (authn.Authenticator, error) {
	return k.ResolveContext(context.Background(), target)
}

// ResolveContext implements authn.ContextKeychain.
func (k *lenientKeychain) ResolveContext(ctx context.Context, target authn.Resource) (authn.Authenticator, error) {
	if k.next == nil {
		return authn.Anonymous, nil
	}
	authenticator, err := authn.Resolve(ctx, k.next, target)
	if err == nil {
		k.failure.Store(nil)
		return authenticator, nil
	}
	// The error itself may quote the config, or the helper's output.
	failure := "Docker's config.json is invalid or its credential helper failed; try `docker login " + target.RegistryStr() + "`"
	if match := missingHelper.FindStringSubmatch(err.Error()); match != nil {
		failure = "Docker's config.json names " + match[1] + ", which is not installed; " +
			"install it, or remove it from credsStore or credHelpers and log in again"
	}
	k.failure.Store(&failure)
	klog.FromContext(ctx).V(4).Info("Going on without credentials", "registry", target.RegistryStr(), "cause", failure)
	return authn.Anonymous, nil
}

// note returns text to append to a registry's refusal, if the keychain has failed. Otherwise it returns "".
func (k *lenientKeychain) note() string {
	if failure := k.failure.Load(); failure != nil {
		return "; no Docker credentials were sent, because " + *failure
	}
	return ""
}
