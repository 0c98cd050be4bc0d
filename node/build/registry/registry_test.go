package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	inmemory "github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var login = &authn.Basic{Username: "me", Password: "secret"}

// A server is a registry on loopback that counts what it is asked.
type server struct {
	*testing.T
	host string

	mu        sync.Mutex
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
	requests  []string // such as "GET manifests"
	sawLogin  bool
}

func startServer(t *testing.T) *server {
	s := &server{T: t}
	images := inmemory.New(inmemory.Logger(log.New(io.Discard, "", 0)))
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if parts := strings.Split(r.URL.Path, "/"); len(parts) > 3 {
			s.requests = append(s.requests, r.Method+" "+parts[len(parts)-2])
		}
		s.sawLogin = s.sawLogin || r.Header.Get("Authorization") != ""
		if s.intercept == nil || !s.intercept(w, r) {
			images.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(listener.Close)
	s.host = listener.Listener.Addr().String()
	return s
}

func (s *server) setIntercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intercept = intercept
}

func requireLogin(w http.ResponseWriter, r *http.Request) bool {
	if user, password, _ := r.BasicAuth(); user == login.Username && password == login.Password {
		return false
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
	w.WriteHeader(http.StatusUnauthorized)
	return true
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *server) ref(text string) name.Reference {
	ref, err := name.ParseReference(s.host + "/" + text)
	check(s.T, err)
	return ref
}

// push returns the digest of a new image, which it puts in an index with one for another CPU.
func (s *server) push(text string) v1.Hash {
	var index v1.ImageIndex = empty.Index
	var digest v1.Hash
	for _, architecture := range []string{"other", runtime.GOARCH} {
		image, err := random.Image(100, 1)
		check(s.T, err)
		platform := &v1.Platform{OS: "linux", Architecture: architecture}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
		digest, _ = image.Digest()
	}
	check(s.T, remote.WriteIndex(s.ref(text), index))
	s.take()
	return digest
}

// take returns the requests since its last call.
func (s *server) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := strings.Join(s.requests, ", ")
	s.requests = nil
	return requests
}

func (s *server) want(requests string) {
	s.Helper()
	if got := s.take(); got != requests {
		s.Errorf("the registry got %q, want %q", got, requests)
	}
}

type memoryCache map[string][]byte

func (c memoryCache) Fill(_ context.Context, key string, fetch func() ([]byte, error)) ([]byte, error) {
	if c[key] == nil {
		text, err := fetch()
		if err != nil {
			return nil, err
		}
		c[key] = text
	}
	return c[key], nil
}

// only is a tenant's transport that reaches one host.
type only string

func (host only) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != string(host) {
		return nil, errors.New("refused by the ceiling")
	}
	return http.DefaultTransport.RoundTrip(r)
}

func newClient(t *testing.T, origin *server, mirrors ...string) *Client {
	c := &Client{Transport: only(origin.host), MirrorTransport: http.DefaultTransport, Cache: memoryCache{}, Warn: t.Logf}
	for _, url := range mirrors {
		mirror, err := ParseMirror(origin.host + "=" + url)
		check(t, err)
		c.Mirrors = append(c.Mirrors, mirror)
	}
	return c
}

// wantImage also reads its configuration.
func wantImage(t *testing.T, c *Client, ref name.Reference, login *authn.Basic, digest v1.Hash) *Image {
	t.Helper()
	image, err := c.Find(t.Context(), ref, login)
	check(t, err)
	_, err = image.Config(t.Context())
	check(t, err)
	if image.Digest != digest {
		t.Errorf("got %s, want %s", image.Digest, digest)
	}
	return image
}

func wantNoImage(t *testing.T, c *Client, ref name.Reference, login *authn.Basic, cause string) {
	t.Helper()
	if _, err := c.Find(t.Context(), ref, login); !errors.Is(err, ErrNoImage) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want %q", err, cause)
	}
}

func TestAnUnchangedImageCostsNoPull(t *testing.T) {
	const pull = "HEAD manifests, GET manifests, GET manifests, GET blobs"
	s := startServer(t)
	c := newClient(t, s)
	first := s.push("app:1")
	wantImage(t, c, s.ref("app:1"), nil, first)
	s.want(pull)
	wantImage(t, c, s.ref("app:1"), nil, first)
	s.want("HEAD manifests")
	wantImage(t, c, s.ref("app@"+first.String()), nil, first)
	s.want("")

	moved := s.push("app:1")
	wantImage(t, c, s.ref("app:1"), nil, moved)
	s.want(pull)
	wantNoImage(t, c, s.ref("app:2"), nil, "no such image")
}

func TestTheCacheIsNoWayAroundAPassword(t *testing.T) {
	s := startServer(t)
	c := newClient(t, s)
	digest := s.push("private:1")
	s.setIntercept(requireLogin)
	wantImage(t, c, s.ref("private:1"), login, digest)
	for _, ref := range []name.Reference{s.ref("private:1"), s.ref("private@" + digest.String())} {
		wantNoImage(t, c, ref, nil, "needs a username")
		wantNoImage(t, c, ref, &authn.Basic{Username: "me", Password: "guess"}, "check the image's name")
		s.take()
		wantImage(t, c, ref, login, digest)
		s.want("HEAD manifests")
	}
}

func TestARegistryThatTakesNoHead(t *testing.T) {
	s := startServer(t)
	digest := s.push("app:1")
	s.setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
		return r.Method == http.MethodHead
	})
	wantImage(t, newClient(t, s), s.ref("app:1"), nil, digest)
	s.want("HEAD manifests, GET manifests, GET manifests, GET blobs")
}

func TestAMirrorComesFirstAndGetsNoPassword(t *testing.T) {
	origin, mirror := startServer(t), startServer(t)
	mirrored, private := mirror.push("hub/app:1"), origin.push("private:1")
	origin.setIntercept(requireLogin)
	c := newClient(t, origin, "http://"+mirror.host+"/hub")
	image := wantImage(t, c, origin.ref("app:1"), login, mirrored)
	check(t, image.Read(t.Context(), image.Manifest.Layers[0].Digest, func(r io.Reader) error {
		_, err := io.Copy(io.Discard, r)
		return err
	}))
	origin.want("")

	wantImage(t, c, origin.ref("private:1"), login, private)
	mirror.setIntercept(requireLogin)
	wantImage(t, c, origin.ref("private:1"), login, private)
	if mirror.sawLogin {
		t.Error("the mirror was sent credentials")
	}
}

func TestAMirrorOpensNothingElse(t *testing.T) {
	origin, mirror, other := startServer(t), startServer(t), startServer(t)
	mirror.push("hub/app:1")
	mirror.push("secret:1")
	other.push("hub/app:1")
	c := newClient(t, origin, "http://"+mirror.host+"/hub")

	wantNoImage(t, c, origin.ref("../secret:1"), nil, "only dots")
	if _, err := c.Find(t.Context(), mirror.ref("secret:1"), nil); !strings.Contains(fmt.Sprint(err), "ceiling") {
		t.Errorf("naming the mirror gave %v", err)
	}
	mirror.want("")

	mirror.setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, "http://"+other.host+r.URL.Path, http.StatusTemporaryRedirect)
		return true
	})
	wantNoImage(t, c, origin.ref("app:1"), nil, "no such image")
	other.want("")
}

func TestParseMirror(t *testing.T) {
	for text, want := range map[string]string{
		"https://Mirror.example/":                    "mirror.example/library/python",
		" docker.io = http://cache:5000/v2/ ":        "cache:5000/library/python",
		"http://cache":                               "cache/library/python",
		"https://harbor.example/v2/hub/":             "harbor.example/hub/library/python",
		"mirror.example":                             "give an http:// or https:// URL",
		"https://me:secret@mirror.example":           "takes no password",
		"https://registry.example=https://m.example": "is not a registry's host",
		"https://mirror.example/Hub":                 "cannot be the start",
	} {
		mirror, err := ParseMirror(text)
		if err != nil {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", text, err)
			}
			continue
		}
		repository, _ := mirror.repository("library/python")
		if repository.Name() != want || mirror.Of.Name() != name.DefaultRegistry {
			t.Errorf("%s: %s, for %s", text, repository.Name(), mirror.Of)
		}
	}
}
