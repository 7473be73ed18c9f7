package install

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// recordAnnotation holds the Record. It is on the webhook's Deployment, so that replacing the Deployment replaces the record too.
const recordAnnotation = "fnrunner.dev/install-flags"

// ReadRecord returns these errors for a cluster that has no Record.
var (
	ErrNotInstalled = errors.New("fnrunner is not installed")
	ErrNoRecord     = errors.New("the last install recorded no flags; give them once more, and they are recorded")
)

// A Record is the flags of an install, in order.
type Record []Flag

// A Flag is one use of a flag.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	// Content is the text of the file that Value names. The next install may run on a machine without that file.
	Content string `json:"content,omitempty"`
}

// RecordOf reads the record of the webhook's Deployment.
func RecordOf(webhook *appsv1.Deployment) (Record, error) {
	text := webhook.Annotations[recordAnnotation]
	if text == "" {
		return nil, ErrNoRecord
	}
	var record Record
	if err := json.Unmarshal([]byte(text), &record); err != nil {
		return nil, fmt.Errorf("the annotation %s of deployment/%s: %w; pass all flags again", recordAnnotation, WebhookName, err)
	}
	return record, nil
}

// ReadRecord returns the flags of the last install, with the registries' CA as its flag's content.
func (c Cluster) ReadRecord(ctx context.Context) (Record, error) {
	webhook, err := c.Deployment(ctx, WebhookName)
	if err != nil {
		return nil, err
	}
	if webhook == nil {
		return nil, ErrNotInstalled
	}
	if err := checkOwner(webhook); err != nil {
		return nil, err
	}
	record, err := RecordOf(webhook)
	if err != nil {
		return nil, err
	}
	// Read the CA from its ConfigMap, since a bundle of certificates can be too large for an annotation.
	for i := range record {
		if record[i].Name != "registry-ca-file" {
			continue
		}
		ca, err := c.Client.CoreV1().ConfigMaps(kube.SystemNamespace).Get(ctx, registryCAName, metav1.GetOptions{})
		if err != nil {
			return nil, kube.Explain(err)
		}
		record[i].Content = ca.Data["ca.crt"]
	}
	return record, nil
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// String returns the flags, quoted for a shell. It masks the password in a proxy's URL.
func (r Record) String() string {
	var words []string
	for _, flag := range r {
		value := flag.Value
		if key, address, ok := strings.Cut(value, "="); ok && flag.Name == "env" {
			if parsed, err := url.Parse(address); err == nil && parsed.User != nil {
				value = key + "=" + parsed.Redacted()
			}
		}
		if !needsNoQuotes.MatchString(value) {
			value = "'" + strings.ReplaceAll(value, "'", `'\''`) + "'"
		}
		words = append(words, "--"+flag.Name+"="+value)
	}
	return strings.Join(words, " ")
}
