package dial

import (
	"context"
	"net/http"
	"net/url"

	constants "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/client-go/transport/websocket"
	"k8s.io/streaming/pkg/httpstream"
)

// upgrade opens a tunnel by WebSocket, or else by SPDY, as kubectl does.
func upgrade(config *rest.Config, to Endpoint) (tunnel, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	subresource := server.JoinPath("/api/v1/namespaces", to.Namespace, "pods", to.Pod, "portforward")
	opened, err := overWebSocket(config, subresource)
	if !httpstream.IsUpgradeFailure(err) && !httpstream.IsHTTPSProxyError(err) {
		return opened, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	dialer := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, subresource)
	opened, _, err = dialer.Dial(portforward.PortForwardProtocolV1Name)
	return opened, err
}

// overWebSocket is not client-go's dialer, which has no place for batching.
func overWebSocket(config *rest.Config, subresource *url.URL) (tunnel, error) {
	ctx, cancel := context.WithTimeout(context.Background(), attemptLimit)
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
	return newEagerTunnel(newBatching(portforward.NewTunnelingConnection("fnrunner", socket)))
}
