package image

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
)

// A Credential is a user name and password, or a token, with the images that it applies to.
type Credential struct {
	// Scope is HOST[:PORT][/PATH]; each part of the host may be a glob.
	Scope string
	Auth  authn.AuthConfig
}

var errNoDockerConfig = errors.New(`it is not a Docker config, which is JSON with "auths"`)

// ParseDockerConfig reads a Docker config.json, and returns its most specific entries first.
// Its error never quotes the text.
func ParseDockerConfig(text []byte) ([]Credential, error) {
	var file struct{ Auths map[string]authn.AuthConfig }
	if json.Unmarshal(text, &file) != nil {
		return nil, errNoDockerConfig
	}
	var credentials []Credential
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(file.Auths))) {
		host, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		rest = strings.Trim(rest, "/")
		if rest == "v1" || rest == "v2" {
			rest = ""
		}
		if host == "docker.io" || host == "registry-1.docker.io" {
			host = "index.docker.io"
		}
		credentials = append(credentials, Credential{Scope: path.Join(host, rest), Auth: file.Auths[key]})
	}
	slices.SortStableFunc(credentials, func(a, b Credential) int {
		return cmp.Compare(strings.Count(b.Scope, "/"), strings.Count(a.Scope, "/"))
	})
	return credentials, nil
}

// ParsePullSecret reads a Secret of the type dockerconfigjson, or of the older type dockercfg.
func ParsePullSecret(secret *corev1.Secret) ([]Credential, error) {
	if legacy, ok := secret.Data[corev1.DockerConfigKey]; ok && secret.Type == corev1.SecretTypeDockercfg {
		return ParseDockerConfig(slices.Concat([]byte(`{"auths":`), legacy, []byte("}")))
	}
	if secret.Type != corev1.SecretTypeDockerConfigJson { // The kubelet ignores any other type.
		return nil, errors.New("its type is not " + string(corev1.SecretTypeDockerConfigJson))
	}
	return ParseDockerConfig(secret.Data[corev1.DockerConfigJsonKey])
}

// covers reports whether the credential applies to a repository, by the kubelet's rules.
func (c Credential) covers(repository string) bool {
	host, rest, _ := strings.Cut(repository, "/")
	scopeHost, scopePath, _ := strings.Cut(c.Scope, "/")
	// Replace dots with slashes, so that a glob matches only one part of the host name.
	matched, _ := path.Match(strings.ReplaceAll(scopeHost, ".", "/"), strings.ReplaceAll(host, ".", "/"))
	_, inPath := below(rest, scopePath)
	return (matched || scopeHost == host) && (scopePath == "" || inPath)
}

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
