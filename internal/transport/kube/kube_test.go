package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

func forbidden(text string) error {
	return apierrors.NewForbidden(schema.GroupResource{Resource: "pods"}, "p", errors.New(text))
}

var (
	errWebhookSilent = apierrors.NewInternalError(errors.New(`failed calling webhook "evaluator.fnrunner.dev": context deadline exceeded`))
	errRefused       = &url.Error{Op: "Get", URL: "https://cluster.test:6443/api",
		Err: &net.OpError{Op: "dial", Err: errors.New("refused")}}
)

func TestExplain(t *testing.T) {
	denial := &apierrors.StatusError{ErrStatus: metav1.Status{
		Message: `admission webhook "evaluator.fnrunner.dev" denied the request: there is no such image`,
		Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: ReasonCause, Message: string(problem.ImageNotFound)}}},
	}}
	for name, c := range map[string]struct {
		err    error
		reason problem.Reason
		text   string
	}{
		"pods": {
			forbidden(`User "u" cannot list resource "pods" in API group "" in the namespace "n"`),
			problem.PodsForbidden, `the user "u" lacks the RBAC verb "list" on pods in the namespace "n"`,
		},
		"all namespaces": {
			forbidden(`User "u" cannot list resource "pods" in API group "" at the cluster scope`),
			problem.ClusterForbidden, `the user "u" lacks the RBAC verb "list" on pods cluster-wide`,
		},
		"our webhook's refusal": {denial, problem.ImageNotFound, "there is no such image"},
		"our webhook's silence": {errWebhookSilent, problem.WebhookUnreachable, errWebhookSilent.Error()},
		"no server": {
			errRefused, problem.ClusterUnreachable, "cannot reach the cluster at cluster.test:6443: dial: refused",
		},
		"bad credentials": {
			apierrors.NewUnauthorized("no"), problem.Unauthorized, "the cluster does not accept your credentials",
		},
		"a count of pods": {
			forbidden("exceeded quota: q, requested: pods=1"), problem.PodCountQuota, `pods "p" is forbidden: exceeded quota: q, requested: pods=1`,
		},
		"anything else": {errors.New("other"), "", "other"},
	} {
		t.Run(name, func(t *testing.T) {
			got := Explain(c.err)
			if problem.ReasonOf(got) != c.reason || got.Error() != c.text || !errors.Is(got, c.err) {
				t.Errorf("got %q with the reason %q", got, problem.ReasonOf(got))
			}
		})
	}
}

func TestReasonsOfAdmissionErrors(t *testing.T) {
	webhook := func(text string) error {
		return apierrors.NewInternalError(errors.New(`failed calling webhook "evaluator.fnrunner.dev": ` + text))
	}
	type verdict struct {
		reason          problem.Reason
		isPolicy, isUID bool
	}
	for name, c := range map[string]struct {
		err  error
		want verdict
	}{
		"no webhook replica":  {err: webhook("no endpoints available"), want: verdict{reason: problem.WebhookDown}},
		"another certificate": {err: webhook("x509: certificate is valid for a, not b"), want: verdict{reason: problem.WebhookPortTaken}},
		"no namespace": {
			err:  apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "n"),
			want: verdict{reason: problem.NamespaceNotFound},
		},
		"no pod": {err: apierrors.NewNotFound(schema.GroupResource{Resource: "pods"}, "p")},
		"pods and CPU": {
			err:  forbidden("exceeded quota: q, requested: count/pods=1,requests.cpu=50, used: …"),
			want: verdict{reason: problem.PodSizeQuota},
		},
		"a memory quota": {err: forbidden("exceeded quota: q, requested: memory=1Gi"), want: verdict{reason: problem.PodSizeQuota}},
		"a policy":       {err: forbidden("no stdin"), want: verdict{isPolicy: true}},
		"an assigned uid": {
			err:  forbidden("runAsUser: Invalid value: 65534: must be in the ranges: [1000, 2000]"),
			want: verdict{isPolicy: true, isUID: true},
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := Explain(c.err)
			if got := (verdict{reason: problem.ReasonOf(err), isPolicy: IsPolicyRefusal(err), isUID: IsUIDRefused(err)}); got != c.want {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func TestHowLongAnErrorIsWaitedOut(t *testing.T) {
	for name, c := range map[string]struct {
		err        error
		wasReached bool
		want       time.Duration
	}{
		"a refusal":                   {forbidden("no"), true, 0},
		"a new namespace":             {forbidden(`serviceaccount "default" not found`), true, retryWindow},
		"a new quota":                 {forbidden("status unknown for quota: q"), true, retryWindow},
		"a conflict":                  {apierrors.NewConflict(schema.GroupResource{}, "p", errors.New("no")), true, retryWindow},
		"a server that never spoke":   {errRefused, false, firstContactWindow},
		"a server that has gone":      {errRefused, true, outageWindow},
		"a webhook that is not heard": {errWebhookSilent, true, webhookWindow},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := new(Client)
				client.reached.Store(c.wasReached)
				begun := time.Now()
				_, err := RetryThroughOutage(t.Context(), client, func(context.Context) (int, error) { return 0, c.err })
				if took := time.Since(begun); !errors.Is(err, c.err) || took < c.want || took > c.want+maxRetryDelay {
					t.Errorf("got %v after %s of fake time", err, took)
				}
			})
		})
	}
}

func TestARefusedCredentialIsRenewedOnce(t *testing.T) {
	attempts := 0
	client := &Client{Authenticate: func(context.Context) error {
		attempts++
		return nil
	}}
	_, err := RetryThroughOutage(t.Context(), client, func(context.Context) (int, error) {
		return 0, apierrors.NewUnauthorized("no")
	})
	if problem.ReasonOf(err) != problem.Unauthorized || attempts != 2 {
		t.Errorf("got %v after %d attempts", err, attempts)
	}
}

func TestAResponseThatIsCutOffIsAskedForAgain(t *testing.T) {
	const body = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}}`
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		if requests.Add(1) == 1 {
			fmt.Fprint(w, body[:10])
			return
		}
		fmt.Fprint(w, body)
	}))
	defer server.Close()
	core := corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL})
	var printed strings.Builder
	ctx := klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&printed))))
	pod, err := RetryThroughOutage(ctx, new(Client), func(ctx context.Context) (*corev1.Pod, error) {
		return core.Pods("n").Get(ctx, "p", metav1.GetOptions{})
	})
	if err != nil || pod.Name != "p" || requests.Load() != 2 {
		t.Errorf("got %v after %d requests", err, requests.Load())
	}
	if printed.Len() > 0 {
		t.Errorf("without -v, the log has %s", &printed)
	}
}

// A runner keeps each pod from the listing in which it first saw it, so its memory would grow with the square of its pods.
func TestAListedPodDoesNotKeepItsListingInMemory(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"kind": "PodList", "apiVersion": "v1", "items": [{"metadata": {"name": "a"}}, {"metadata": {"name": "b"}}]}`)
	}))
	defer server.Close()
	client := &Client{CoreV1Interface: corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL})}
	pods, err := client.ListPods(t.Context(), "", "")
	if err != nil {
		t.Fatal(err)
	}
	kept := pods[0]
	other := weak.Make(pods[1])
	clear(pods)
	runtime.GC()
	if other.Value() != nil {
		t.Errorf("pod %s keeps pod %s in memory", kept.Name, other.Value().Name)
	}
}
