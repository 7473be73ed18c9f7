package keepconn

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"
)

const (
	maxCachedReads = 64
	// rereadDelay is the pause before a changed object is read again, so that a burst of changes costs one read.
	rereadDelay = 100 * time.Millisecond
)

// cacheablePath captures the namespace, the resource and, except for a list, the name.
var cacheablePath = regexp.MustCompile(`/api/v1/namespaces/([^/]+)/(configmaps|pods)(?:/([^/]+))?$`)

// A readCache answers a GET from memory while a watch reports no change.
// Without RBAC permission to watch, every read goes to the API server.
type readCache struct {
	life context.Context
	next http.RoundTripper
	core corev1client.CoreV1Interface

	mu sync.Mutex
	// answers has an entry for each read that is being watched. The entry is nil while the answer may be out of date.
	answers map[string]*answer
}

// An answer is a response with its whole body, and the time at which it was requested.
type answer struct {
	status int
	header http.Header
	body   []byte
	at     time.Time
}

// A read is a GET that can be watched.
type read struct {
	request   *http.Request
	key       string
	namespace string
	resource  string
	name      string
}

func parseRead(req *http.Request) (read, bool) {
	parts := cacheablePath.FindStringSubmatch(req.URL.Path)
	query := req.URL.Query()
	query.Del("labelSelector")
	query.Del("timeout")
	if req.Method != http.MethodGet || parts == nil || len(query) > 0 {
		return read{}, false
	}
	key := req.URL.String() + " " + req.Header.Get("Accept")
	return read{request: req, key: key, namespace: parts[1], resource: parts[2], name: parts[3]}, true
}

func (c *readCache) RoundTrip(req *http.Request) (*http.Response, error) {
	r, ok := parseRead(req)
	if !ok {
		return c.next.RoundTrip(req)
	}
	c.mu.Lock()
	held := c.answers[r.key]
	c.mu.Unlock()
	if held != nil && !isTooOld(held.at) {
		klog.FromContext(req.Context()).V(4).Info("Answering a read from the cache", "path", req.URL.Path)
		return held.response(), nil
	}
	fetched, err := c.fetch(req.Context(), r)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, isFollowed := c.answers[r.key]; !isFollowed && len(c.answers) < maxCachedReads {
		c.answers[r.key] = nil
		r.request = req.Clone(c.life)
		go c.follow(r, fetched)
	}
	return fetched.response(), nil
}

func (a *answer) response() *http.Response {
	return &http.Response{
		StatusCode:    a.status,
		Header:        a.header.Clone(),
		Body:          io.NopCloser(bytes.NewReader(a.body)),
		ContentLength: int64(len(a.body)),
	}
}

func (c *readCache) fetch(ctx context.Context, r read) (*answer, error) {
	begun := time.Now()
	resp, err := c.next.RoundTrip(r.request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return &answer{status: resp.StatusCode, header: resp.Header, body: body, at: begun}, err
}

func (c *readCache) set(r read, a *answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers[r.key] = a
}

// follow caches a read, and reads it again after each change. It ends, and forgets the read, at the first error.
func (c *readCache) follow(r read, current *answer) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.answers, r.key)
	}()
	for c.cacheWhileCurrent(r, current) == nil {
		time.Sleep(rereadDelay)
		ctx, cancel := context.WithTimeout(c.life, maxAge)
		var err error
		current, err = c.fetch(ctx, r)
		cancel()
		if err != nil {
			return
		}
	}
}

var errNotCacheable = errors.New("the answer cannot be cached")

// cacheWhileCurrent caches an answer until a watch reports a change, or renewAfter has passed.
// It returns nil if the read should then be repeated.
func (c *readCache) cacheWhileCurrent(r read, a *answer) error {
	version, isEmpty, err := r.versionOf(a)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.life, renewAfter)
	defer cancel()
	watcher, err := c.watch(ctx, r, version)
	if err != nil {
		return err
	}
	defer watcher.Stop()
	// A watch of one object starts with an Added event, which must show the version that was read.
	if r.name != "" && version != "" && !isAtVersion(<-watcher.ResultChan(), version) {
		return errNotCacheable
	}
	c.set(r, a)
	defer c.set(r, nil)
	event, ok := <-watcher.ResultChan()
	isDue := ctx.Err() != nil
	// Stop caching a list that has stayed empty, because its function's pods are gone. Also stop if the watch has failed.
	if (isDue && isEmpty) || (!isDue && (!ok || event.Type == watch.Error)) {
		return errNotCacheable
	}
	return c.life.Err()
}

// versionOf returns an answer's resourceVersion, which is "" for an object that does not exist.
func (r read) versionOf(a *answer) (version string, isEmptyList bool, err error) {
	if a.status == http.StatusNotFound && r.name != "" {
		return "", false, nil
	}
	if a.status != http.StatusOK {
		return "", false, errNotCacheable
	}
	object, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), a.body)
	if err != nil {
		return "", false, err
	}
	version, err = meta.NewAccessor().ResourceVersion(object)
	return version, meta.IsListType(object) && meta.LenList(object) == 0, err
}

func isAtVersion(event watch.Event, wanted string) bool {
	if event.Type != watch.Added {
		return false
	}
	version, err := meta.NewAccessor().ResourceVersion(event.Object)
	return err == nil && version == wanted
}

func (c *readCache) watch(ctx context.Context, r read, version string) (watch.Interface, error) {
	options := metav1.ListOptions{LabelSelector: r.request.URL.Query().Get("labelSelector"), ResourceVersion: version}
	if r.name != "" { // An object's own resourceVersion may be too old to watch from.
		options.ResourceVersion = "0"
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", r.name).String()
	}
	if r.resource == "pods" {
		return c.core.Pods(r.namespace).Watch(ctx, options)
	}
	return c.core.ConfigMaps(r.namespace).Watch(ctx, options)
}
