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
)

const (
	maxCachedReads = 64
	// rereadDelay lets a burst of changes pass.
	rereadDelay = 100 * time.Millisecond
)

// cacheablePath has the namespace, the resource and, unless it is a list, the name.
var cacheablePath = regexp.MustCompile(`/api/v1/namespaces/([^/]+)/(configmaps|pods)(?:/([^/]+))?$`)

// A readCache answers a GET from memory while a watch reports no change.
// Without the right to watch, every read goes to the API server.
type readCache struct {
	life   context.Context
	client *http.Client
	core   corev1client.CoreV1Interface

	mu sync.Mutex
	// answers has a key for each read that is followed, and nil there while the answer is not known to be current.
	answers map[string]*answer
}

// An answer is a whole response.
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

func newReadCache(life context.Context, client *http.Client, core corev1client.CoreV1Interface) *readCache {
	return &readCache{life: life, client: client, core: core, answers: map[string]*answer{}}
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
		return c.client.Transport.RoundTrip(req)
	}
	c.mu.Lock()
	held := c.answers[r.key]
	c.mu.Unlock()
	if held != nil && !isTooOld(held.at) {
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
	resp, err := c.client.Transport.RoundTrip(r.request.WithContext(ctx))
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

// follow keeps a read current until something fails.
func (c *readCache) follow(r read, current *answer) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.answers, r.key)
	}()
	for c.offerWhileCurrent(r, current) == nil {
		time.Sleep(rereadDelay)
		ctx, cancel := context.WithTimeout(c.life, MaxAge)
		next, err := c.fetch(ctx, r)
		cancel()
		if err != nil {
			return
		}
		current = next
	}
}

var errNotKept = errors.New("the answer is not worth keeping")

// offerWhileCurrent offers an answer until it changes or is due to be read again.
func (c *readCache) offerWhileCurrent(r read, a *answer) error {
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
	// The watch of one object begins with it as it is now.
	if r.name != "" && version != "" && !isAtVersion(<-watcher.ResultChan(), version) {
		return errNotKept
	}
	c.set(r, a)
	defer c.set(r, nil)
	event, ok := <-watcher.ResultChan()
	isDue := ctx.Err() != nil
	if (isDue && isEmpty) || (!isDue && (!ok || event.Type == watch.Error)) {
		return errNotKept
	}
	return c.life.Err()
}

// versionOf is "" for an object that does not exist. A list that stays empty is that of a function whose pods have gone.
func (r read) versionOf(a *answer) (version string, isEmptyList bool, err error) {
	if a.status == http.StatusNotFound && r.name != "" {
		return "", false, nil
	}
	if a.status != http.StatusOK {
		return "", false, errNotKept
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
	if r.name != "" { // an object's own version may be older than any that can be watched from
		options.ResourceVersion = "0"
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", r.name).String()
	}
	if r.resource == "pods" {
		return c.core.Pods(r.namespace).Watch(ctx, options)
	}
	return c.core.ConfigMaps(r.namespace).Watch(ctx, options)
}
