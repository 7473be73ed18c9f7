package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/plugin/pkg/client/auth/exec"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/homedir"
)

// A kuberc is the part of kubectl's preferences that says which credential plugins may run.
type kuberc struct {
	Policy    clientcmdapi.PolicyType `json:"credentialPluginPolicy"`
	Allowlist []struct {
		Command string `json:"command"`
		// Name is how kubectl 1.35 spells Command.
		Name string `json:"name"`
	} `json:"credentialPluginAllowlist"`
}

// credentialPluginPolicy reads the policy from the user's kuberc, since kubectl does not pass it on to its plugins.
// If the file cannot be read, it may hold any policy, so that is an error.
func credentialPluginPolicy() (clientcmdapi.PluginPolicy, error) {
	named := os.Getenv("KUBERC")
	if named == "off" || strings.EqualFold(os.Getenv("KUBECTL_KUBERC"), "false") {
		return clientcmdapi.PluginPolicy{}, nil
	}
	file := cmp.Or(named, filepath.Join(homedir.HomeDir(), clientcmd.RecommendedHomeDir, "kuberc"))
	policy, err := readPluginPolicy(file)
	if err == nil || (named == "" && errors.Is(err, fs.ErrNotExist)) {
		return policy, nil
	}
	return policy, fmt.Errorf("cannot tell which credential plugins the kuberc %s allows: %w; correct it, or set KUBERC=off",
		file, err)
}

// readPluginPolicy returns the policy of the first YAML document that has one.
func readPluginPolicy(file string) (policy clientcmdapi.PluginPolicy, err error) {
	text, err := ReadSmallFile(file)
	if err != nil {
		return policy, err
	}
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text))
	for policy.PolicyType == "" && policy.Allowlist == nil {
		var preferences kuberc
		err := documents.Decode(&preferences)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return policy, err
		}
		policy.PolicyType = preferences.Policy
		if preferences.Allowlist != nil {
			policy.Allowlist = []clientcmdapi.AllowlistEntry{}
		}
		for _, entry := range preferences.Allowlist {
			policy.Allowlist = append(policy.Allowlist, clientcmdapi.AllowlistEntry{Command: cmp.Or(entry.Command, entry.Name)})
		}
	}
	return policy, exec.ValidatePluginPolicy(policy)
}
