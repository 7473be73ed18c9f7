package dial

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	constants "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// upgrade opens a tunnel by WebSocket, or else by SPDY, as kubectl does.
func upgrade(ctx context.Context, config *rest.Config, to Endpoint) (tunnel, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	subresource := server.JoinPath("/api/v1/namespaces", to.Namespace, "pods", to.Pod, "portforward")
	log := klog.FromContext(ctx).V(4)
	log.Info("Opening a port-forward tunnel", "pod", to.Pod, "port", to.Port)
	opened, webSocketErr := overWebSocket(ctx, config, subresource)
	if !mayWorkWithSPDY(webSocketErr) {
		return opened, webSocketErr
	}
	log.Info("The request by WebSocket was refused, so trying SPDY", "pod", to.Pod, "err", webSocketErr)
	opened, err = overSPDY(config, subresource)
	if problem.ReasonOf(err) == problem.UpgradeRefused {
		return nil, fmt.Errorf("no port-forward can be opened through %s: by WebSocket: %.300s; by SPDY: %w",
			server.Host, strings.TrimSpace(webSocketErr.Error()), err)
	}
	return opened, err
}

func overSPDY(config *rest.Config, subresource *url.URL) (tunnel, error) {
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	refusals := &refusalReader{next: transport}
	dialer := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: refusals}, http.MethodPost, subresource)
	opened, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	return opened, cmp.Or(refusals.err, err)
}

// A refusalReader gives a refused upgrade a typed error, which client-go's dialer would turn into text.
type refusalReader struct {
	next http.RoundTripper
	err  error
}

func (r *refusalReader) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.next.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusSwitchingProtocols {
		return resp, err
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // If the body is cut off, the status code is enough.
	r.err = refusal(resp.StatusCode, body)
	return nil, r.err
}

// refusal returns the error for a refused upgrade. It has a problem.Reason only if a retry cannot help.
// A 404 or 5xx is worth retrying, because a kubelet answers so for a pod that it cannot reach yet.
func refusal(code int, body []byte) error {
	status := metav1.Status{Code: int32(code), Message: strings.TrimSpace(string(body))}
	_ = json.Unmarshal(body, &status) // A kubelet or a proxy may answer in plain text.
	err := kube.Explain(&apierrors.StatusError{ErrStatus: status})
	isTransient := code == http.StatusNotFound || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
	if problem.ReasonOf(err) != "" || (isTransient && code != http.StatusNotImplemented) {
		return err
	}
	return problem.Errorf(problem.UpgradeRefused, "HTTP %d: %.300s", code, err.Error())
}

// overWebSocket opens an eagerTunnel. It avoids client-go's dialer, whose streams each cost a round trip.
func overWebSocket(ctx context.Context, config *rest.Config, subresource *url.URL) (tunnel, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	transport, holder, err := websocket.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, subresource.String(), nil)
	if err != nil {
		return nil, err
	}
	socket, err := websocket.Negotiate(transport, holder, req, constants.WebsocketsSPDYTunnelingPortForwardV1)
	if err != nil {
		return nil, err
	}
	return newEagerTunnel(portforward.NewTunnelingConnection("fnrunner", socket))
}
