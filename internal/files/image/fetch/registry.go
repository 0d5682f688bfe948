package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// stallTimeout is how long a registry may stay silent.
const stallTimeout = time.Minute

var errNoImage = errors.New("has no such image; check its name and tag")

// ParseName reads the name of an image in a registry, as Docker does.
func ParseName(text string) (name.Reference, error) {
	ref, err := name.ParseReference(text)
	if err != nil || strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".") {
		return nil, errors.New("this is no name such as example.com/team/tool:1.2; " +
			"for files on this machine, write oci:DIR, docker-archive:FILE or rootfs:DIR")
	}
	return ref, nil
}

// registry is the store at one endpoint.
type registry struct {
	endpoint
	puller *remote.Puller
}

func (r *registry) connect(ctx context.Context) (err error) {
	host := r.ref.Context().RegistryStr()
	auth := authn.Anonymous
	if !r.insecure || loopback((&url.URL{Host: host}).Hostname()) {
		auth, err = authn.Resolve(ctx, authn.DefaultKeychain, r.ref.Context())
		if err != nil {
			return fmt.Errorf("get your Docker credentials for %s: %w", host, err)
		}
	}
	r.puller, err = remote.NewPuller(
		remote.WithAuth(auth), remote.WithTransport(newTransport(host, r.insecure)), remote.WithUserAgent("sbxd"))
	return err
}

func (r *registry) top(ctx context.Context) ([]byte, error) {
	if err := r.connect(ctx); err != nil {
		return nil, err
	}
	return r.get(ctx, r.ref)
}

func (r *registry) manifest(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return r.get(ctx, r.ref.Context().Digest(digest.String()))
}

func (r *registry) get(ctx context.Context, ref name.Reference) ([]byte, error) {
	found, err := r.puller.Get(ctx, ref)
	if err == nil {
		return found.Manifest, nil
	}
	host := ref.Context().RegistryStr()
	if _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); untrusted {
		return nil, fmt.Errorf("%w; put its CA's certificate in /etc/docker/certs.d/%s/ca.crt", err, host)
	}
	refusal, answered := errors.AsType[*transport.Error](err)
	switch {
	case !answered:
		return nil, fmt.Errorf("get it from %s: %w", host, err)
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return nil, fmt.Errorf("%s refused access (%w); check the name, or log in with `docker login %[1]s`", host, err)
	case refusal.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s %w", host, errNoImage)
	}
	return nil, err
}

func (r *registry) blob(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	layer, err := r.puller.Layer(ctx, r.ref.Context().Digest(digest.String()))
	if err != nil {
		return nil, err
	}
	return layer.Compressed()
}

// registryTransport keeps credentials from plain HTTP, and ends downloads that stall.
type registryTransport struct {
	*http.Transport
	host     string
	insecure bool
}

func newTransport(host string, insecure bool) registryTransport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.ResponseHeaderTimeout = stallTimeout
	var extra []string
	for _, dir := range []string{"/etc/docker", "/etc/containers", filepath.Join(configHome(os.Getenv), "containers")} {
		files, _ := filepath.Glob(filepath.Join(dir, "certs.d", host, "*.crt")) // a host that is no pattern has none
		extra = append(extra, files...)
	}
	if roots, err := x509.SystemCertPool(); err == nil && extra != nil {
		for _, file := range extra {
			text, _ := os.ReadFile(file) // the handshake then fails, and names the directory
			roots.AppendCertsFromPEM(text)
		}
		t.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	if insecure {
		t.TLSClientConfig = &tls.Config{InsecureSkipVerify: true} // as the user's settings ask; it gets no password
	}
	return registryTransport{t, host, insecure}
}

func (t registryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	// The library would fall back to plain HTTP at any private address, and send the caller's password there.
	sensitive := r.URL.Host == t.host || r.Header.Get("Authorization") != ""
	if r.URL.Scheme == "http" && sensitive && !t.insecure && !loopback(r.URL.Hostname()) {
		return nil, errors.New("plain HTTP is used only for a registry on this machine's loopback, " +
			"or a mirror that is set up for it")
	}
	response, err := t.Transport.RoundTrip(r)
	if err == nil {
		response.Body = download{response.Body}
	}
	return response, err
}

func loopback(host string) bool {
	addr, _ := netip.ParseAddr(host) // a name gives the zero address
	return addr.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// download is a body that fails when it stalls, and marks its failures as worth another try.
type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	stall := time.AfterFunc(stallTimeout, func() { d.Close() })
	n, err := d.ReadCloser.Read(p)
	if !stall.Stop() {
		err = &net.OpError{Op: "read", Net: "tcp", Err: os.ErrDeadlineExceeded}
	}
	if err != nil && err != io.EOF { //nolint:errorlint // A reader's end is never wrapped.
		err = fmt.Errorf("%w: %s", ErrBroken, err.Error())
	}
	return n, err
}
