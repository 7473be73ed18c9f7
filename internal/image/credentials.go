package image

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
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
