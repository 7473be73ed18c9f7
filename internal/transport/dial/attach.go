package dial

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// Attach connects to a running container's stdin and stdout, as kubectl does. It returns when the container exits.
func Attach(
	ctx context.Context, config *rest.Config, pod *corev1.Pod, container string, stdin io.Reader, stdout io.Writer,
) error {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return err
	}
	subresource := server.JoinPath("/api/v1/namespaces", pod.Namespace, "pods", pod.Name, "attach")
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

// mayWorkWithSPDY reports whether a WebSocket failed in a way after which kubectl falls back to SPDY.
func mayWorkWithSPDY(webSocketErr error) bool {
	return httpstream.IsUpgradeFailure(webSocketErr) || httpstream.IsHTTPSProxyError(webSocketErr)
}
