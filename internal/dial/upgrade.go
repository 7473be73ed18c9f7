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
	streams "k8s.io/streaming/pkg/httpstream/spdy"
)

// upgrade opens a tunnel by WebSocket, or else by SPDY, as kubectl does.
func upgrade(config *rest.Config, subresource *url.URL) (httpstream.Connection, error) {
	tunnel, err := overWebSocket(config, subresource)
	if !httpstream.IsUpgradeFailure(err) && !httpstream.IsHTTPSProxyError(err) {
		return tunnel, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(config)
	if err != nil {
		return nil, err
	}
	dialer := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, subresource)
	tunnel, _, err = dialer.Dial(portforward.PortForwardProtocolV1Name)
	return tunnel, err
}

// overWebSocket is not client-go's dialer, which has no place for batching.
func overWebSocket(config *rest.Config, subresource *url.URL) (httpstream.Connection, error) {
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
	conn := newBatching(portforward.NewTunnelingConnection("fnrunner", socket))
	return streams.NewClientConnectionWithPings(conn, portforward.PingPeriod)
}
