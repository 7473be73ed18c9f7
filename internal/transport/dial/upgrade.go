package dial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	constants "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// podURL returns the URL of a pod's subresource.
func podURL(config *rest.Config, namespace, pod, subresource string) (*url.URL, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	return server.JoinPath("/api/v1/namespaces", namespace, "pods", pod, subresource), nil
}

// upgrade returns a connection that carries SPDY to a pod's kubelet. Like kubectl, it tries a WebSocket first.
func upgrade(ctx context.Context, config *rest.Config, to Endpoint) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	subresource, err := podURL(config, to.Namespace, to.Pod, "portforward")
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, subresource.String(), nil)
	if err != nil {
		return nil, err
	}
	log := klog.FromContext(ctx).V(4)
	log.Info("Opening a port-forward tunnel", "pod", to.Pod, "port", to.Port)
	conn, webSocketErr := overWebSocket(config, req.Clone(ctx))
	if !mayWorkWithSPDY(webSocketErr) {
		return conn, webSocketErr
	}
	log.Info("The request by WebSocket was refused, so trying SPDY", "pod", to.Pod, "err", webSocketErr)
	conn, err = overSPDY(config, req)
	if problem.ReasonOf(err) == problem.UpgradeRefused {
		return nil, fmt.Errorf("no port-forward can be opened through %s: by WebSocket: %.300s; by SPDY: %w",
			subresource.Host, strings.TrimSpace(webSocketErr.Error()), err)
	}
	return conn, err
}

// mayWorkWithSPDY reports whether a WebSocket failed in a way after which kubectl falls back to SPDY.
func mayWorkWithSPDY(webSocketErr error) bool {
	return httpstream.IsUpgradeFailure(webSocketErr) || httpstream.IsHTTPSProxyError(webSocketErr)
}

func overWebSocket(config *rest.Config, req *http.Request) (net.Conn, error) {
	transport, holder, err := websocket.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	socket, err := websocket.Negotiate(transport, holder, req, constants.WebsocketsSPDYTunnelingPortForwardV1)
	if err != nil {
		return nil, err
	}
	return portforward.NewTunnelingConnection("fnrunner", socket), nil
}

func overSPDY(config *rest.Config, req *http.Request) (net.Conn, error) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"} // HTTP/2 has no upgrades.
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	defer utilnet.CloseIdleConnectionsFor(transport) // A refused upgrade leaves one.
	req.Method = http.MethodPost
	req.Header.Set(httpstream.HeaderConnection, httpstream.HeaderUpgrade)
	req.Header.Set(httpstream.HeaderUpgrade, "SPDY/3.1")
	req.Header.Set(httpstream.HeaderProtocolVersion, portforward.PortForwardProtocolV1Name)
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// After a successful upgrade, net/http hands over the connection as a body that can be written to.
	if upgraded, ok := resp.Body.(io.ReadWriteCloser); ok && resp.StatusCode == http.StatusSwitchingProtocols {
		return pipeConn{ReadWriteCloser: upgraded}, nil
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 4<<10)) // If the body is cut off, the status code is enough.
	return nil, refusal(resp.StatusCode, body)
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

// Attach connects to a running container's stdin and stdout, as kubectl does. It returns when the container exits.
func Attach(
	ctx context.Context, config *rest.Config, pod *corev1.Pod, container string, stdin io.Reader, stdout io.Writer,
) error {
	subresource, err := podURL(config, pod.Namespace, pod.Name, "attach")
	if err != nil {
		return err
	}
	subresource.RawQuery = url.Values{"container": {container}, "stdin": {"true"}, "stdout": {"true"}}.Encode()

	klog.FromContext(ctx).V(4).Info("Attaching to a container", "pod", pod.Name, "container", container)
	webSocket, webSocketErr := remotecommand.NewWebSocketExecutor(config, http.MethodGet, subresource.String())
	spdy, spdyErr := remotecommand.NewSPDYExecutor(config, http.MethodPost, subresource)
	if err := errors.Join(webSocketErr, spdyErr); err != nil {
		return err
	}
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, mayWorkWithSPDY)
	if err != nil {
		return err
	}
	return kube.Explain(executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout}))
}
