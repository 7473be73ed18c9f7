package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"
)

// A privateRegistry is a real registry with a password and a private CA, which the node trusts.
type privateRegistry struct {
	host, caFile string
	// image is the probe.
	image string
	stop  func()
}

const registryUser, registryPassword = "robot", "correct horse"

// newCertificate writes NAME.crt and NAME.key: its own CA, for a server or a client.
func (u *user) newCertificate(name string, dnsNames ...string) *x509.CertPool {
	u.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	u.must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(node)}, DNSNames: dnsNames,
		NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	u.must(err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	u.must(err)
	u.write(name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	u.write(name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})))
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(u.read(name + ".crt")))
	return pool
}

// listen opens a port that pods can reach.
func (u *user) listen() net.Listener {
	u.Helper()
	listener, err := new(net.ListenConfig).Listen(u.Context(), "tcp", node+":0")
	u.must(err)
	return listener
}

func (u *user) startPrivateRegistry() privateRegistry {
	u.Helper()
	listener := u.listen()
	r := privateRegistry{host: listener.Addr().String(), caFile: filepath.Join(u.dir, "registry.crt")}
	u.must(listener.Close())
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig.RootCAs = u.newCertificate("registry")
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	u.must(err)
	u.write("htpasswd", registryUser+":"+string(hash)+"\n")
	u.write("registry.yaml", fmt.Sprintf(`{version: 0.1, log: {level: error, accesslog: {disabled: true}}, storage: {inmemory: {}},
  auth: {htpasswd: {realm: test, path: htpasswd}}, http: {addr: %q, tls: {certificate: registry.crt, key: registry.key}}}`, r.host))
	server := u.start("docker-registry", "serve", "registry.yaml")
	r.stop = sync.OnceFunc(func() { _ = server.Process.Kill(); server.wait() })
	u.Cleanup(r.stop)

	hosts := filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "hosts", r.host)
	u.must(os.MkdirAll(hosts, 0o755))
	u.must(
		os.WriteFile(filepath.Join(hosts, "hosts.toml"),
			fmt.Appendf(nil, "server = \"https://%s\"\nca = %q\n[host.\"https://%[1]s\"]\nca = %[2]q\n", r.host, r.caFile), 0o644),
	)
	r.image = r.host + "/private/probe:v1.0.0"
	u.await("the registry", func() bool {
		return push(r.image, u.probeWith(edition(r.host)), remote.WithTransport(transport),
			remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})) == nil
	})
	return r
}

func (u *user) createPullSecret(name string, r privateRegistry, password string) {
	u.Helper()
	u.kubectl("create", "secret", "docker-registry", name, "--docker-server", r.host, "--docker-username", registryUser,
		"--docker-password", password)
}

func TestImagePullSecrets(t *testing.T) {
	u := parallelUser(t)
	r := u.startPrivateRegistry()
	eval := []string{"eval", "pkg", "-i", r.image, "--entrypoint", "/probe"}
	u.fn(eval...).fails("ErrImagePull", "--image-pull-secret")
	u.createPullSecret("registry-login", r, registryPassword)
	u.overlay("image-pull-secrets.yaml").fn(eval...).ok()
	equal(
		u,
		u.fn("create", r.image, "--image-pull-secret", "a,b", "--dry-run", "-o", "jsonpath={.spec.imagePullSecrets[*].name}").
			ok().
			stdout,
		"a b",
	)
}
