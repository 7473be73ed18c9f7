package testcluster

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// serveKubelet starts the part of the kubelet's API that the API server forwards to.
func (n *Node) serveKubelet() *httptest.Server {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(*container, http.ResponseWriter, *http.Request)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
			c := n.containerNamed(req.PathValue("pod"))
			if c == nil {
				http.Error(w, "pod does not exist", http.StatusNotFound)
				return
			}
			serve(c, w, req)
		})
	}
	handle("/portForward/{namespace}/{pod}", (*container).servePortForward)
	handle("/attach/{namespace}/{pod}/{container}", (*container).serveAttach)
	handle("/containerLogs/{namespace}/{pod}/{container}", (*container).serveLogs)
	return httptest.NewTLSServer(mux)
}

// upgrade accepts a SPDY connection, and calls onStream in a goroutine for each of its streams.
// It returns nil if it has answered the request with an error.
func upgrade(w http.ResponseWriter, req *http.Request, protocol string, onStream func(httpstream.Stream)) httpstream.Connection {
	if _, err := httpstream.Handshake(req, w, []string{protocol}); err != nil {
		return nil
	}
	return spdy.NewResponseUpgrader().UpgradeResponse(w, req, func(stream httpstream.Stream, replySent <-chan struct{}) error {
		go func() {
			<-replySent
			onStream(stream)
		}()
		return nil
	})
}

// servePortForward pairs each data stream with its error stream, and connects it to the pod.
func (c *container) servePortForward(w http.ResponseWriter, req *http.Request) {
	var unpaired sync.Map
	tunnel := upgrade(w, req, portforward.PortForwardProtocolV1Name, func(stream httpstream.Stream) {
		first, isPaired := unpaired.LoadOrStore(stream.Headers().Get(corev1.PortForwardRequestIDHeader), stream)
		if !isPaired {
			return
		}
		data, failure := stream, first.(httpstream.Stream)
		if data.Headers().Get(corev1.StreamType) == corev1.StreamTypeError {
			data, failure = failure, data
		}
		defer data.Close()
		defer failure.Close()
		conn, err := new(net.Dialer).DialContext(c.t.Context(), "tcp", c.address(data.Headers().Get(corev1.PortHeader)))
		if err != nil {
			_, _ = io.WriteString(failure, err.Error())
			return
		}
		defer conn.Close()
		join(data, conn)
	})
	if tunnel == nil {
		return
	}
	defer tunnel.Close()
	select {
	case <-tunnel.CloseChan():
	case <-c.t.Context().Done():
	}
}

// serveAttach simulates the init container that receives the wrapper where there is no webhook.
func (c *container) serveAttach(w http.ResponseWriter, req *http.Request) {
	streams := map[string]chan httpstream.Stream{
		corev1.StreamTypeStdin:  make(chan httpstream.Stream, 1),
		corev1.StreamTypeStdout: make(chan httpstream.Stream, 1),
		corev1.StreamTypeError:  make(chan httpstream.Stream, 1),
	}
	tunnel := upgrade(w, req, remotecommand.StreamProtocolV4Name, func(stream httpstream.Stream) {
		streams[stream.Headers().Get(corev1.StreamType)] <- stream
	})
	if tunnel == nil {
		return
	}
	defer tunnel.Close()
	opened := map[string]httpstream.Stream{}
	for kind, arrival := range streams {
		select {
		case opened[kind] = <-arrival:
		case <-tunnel.CloseChan():
			return
		}
	}
	c.receiveUpload(opened[corev1.StreamTypeStdin], opened[corev1.StreamTypeStdout])
	_ = opened[corev1.StreamTypeStdout].Close()
	_, _ = io.WriteString(opened[corev1.StreamTypeError], `{"status": "Success"}`)
	_ = opened[corev1.StreamTypeError].Close()
	select {
	case <-tunnel.CloseChan():
	case <-time.After(time.Second):
	}
}

// receiveUpload speaks the protocol of podspec's upload script. It checks the archive's checksum and then discards it.
func (c *container) receiveUpload(stdin io.Reader, stdout io.Writer) {
	input := bufio.NewReader(stdin)
	if _, err := input.ReadString('\n'); err != nil {
		return
	}
	fmt.Fprintln(stdout, runtime.GOARCH)
	for _, archive := range c.pod.Spec.InitContainers[0].Args {
		expected, isOurs := strings.CutPrefix(archive, runtime.GOARCH+":")
		if !isOurs {
			continue
		}
		digits, checksum, _ := strings.Cut(expected, ":")
		size, _ := strconv.ParseInt(digits, 10, 64)
		hash := sha256.New()
		_, _ = io.CopyN(hash, input, size)
		if fmt.Sprintf("%x", hash.Sum(nil)) == checksum {
			fmt.Fprintln(stdout, "done")
			c.markUploaded()
		}
	}
}

// serveLogs returns what the wrapper has logged so far. Of the request's options it honours only tailLines.
func (c *container) serveLogs(w http.ResponseWriter, req *http.Request) {
	lines := c.log.lines()
	if tail, err := strconv.Atoi(req.FormValue("tailLines")); err == nil {
		lines = lines[max(0, len(lines)-tail):]
	}
	_, _ = io.WriteString(w, strings.Join(lines, ""))
}
