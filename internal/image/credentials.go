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

// A Credential is a login, and the images that it is for.
type Credential struct {
	// Scope is HOST[:PORT][/PATH]; each part of the host may be a glob.
	Scope string
	Auth  authn.AuthConfig
}

var errNoDockerConfig = errors.New(`it is no Docker config: JSON with "auths"`)

// ParseDockerConfig reads a config.json, most specific entries first. Its error never quotes the text.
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

// ParsePullSecret reads a pull secret of either type.
func ParsePullSecret(secret *corev1.Secret) ([]Credential, error) {
	if legacy, ok := secret.Data[corev1.DockerConfigKey]; ok && secret.Type == corev1.SecretTypeDockercfg {
		return ParseDockerConfig(slices.Concat([]byte(`{"auths":`), legacy, []byte("}")))
	}
	if secret.Type != corev1.SecretTypeDockerConfigJson { // the kubelet would not use it
		return nil, errors.New("its type is not " + string(corev1.SecretTypeDockerConfigJson))
	}
	return ParseDockerConfig(secret.Data[corev1.DockerConfigJsonKey])
}

// covers matches as the kubelet does.
func (c Credential) covers(repository string) bool {
	host, rest, _ := strings.Cut(repository, "/")
	scopeHost, scopePath, _ := strings.Cut(c.Scope, "/")
	// With slashes for dots, a glob stays within one part of the name.
	matched, _ := path.Match(strings.ReplaceAll(scopeHost, ".", "/"), strings.ReplaceAll(host, ".", "/"))
	_, inPath := below(rest, scopePath)
	return (matched || scopeHost == host) && (scopePath == "" || inPath)
}
