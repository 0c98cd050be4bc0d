// Package registry reads images from registries and their mirrors, and spends as few pulls on that
// as it can. Docker Hub counts a GET of a manifest as a pull, and does not count a HEAD.
package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

const (
	// maxJSONBytes bounds an image's manifest and its configuration.
	maxJSONBytes = 4 << 20
	// maxIndexDepth bounds how often an index leads to another.
	maxIndexDepth = 4
)

// ErrNoImage is in the error for an image that asking again will not bring: it is missing, private,
// or for another platform.
var ErrNoImage = errors.New("no such image")

// noImage is ErrNoImage, in words of its own.
type noImage struct{ error }

func (noImage) Is(target error) bool { return target == ErrNoImage }

// A Cache keeps one tenant's manifests and configurations.
type Cache interface {
	// Fill returns what a key has, or else stores what fetch returns. Of several who ask at once,
	// one fetches.
	Fill(ctx context.Context, key string, fetch func() ([]byte, error)) ([]byte, error)
}

// A Client reads images for one tenant. It never uses the host's own credentials.
type Client struct {
	// Transport reaches what the tenant may.
	Transport http.RoundTripper
	// Mirrors are tried first, in order, through MirrorTransport.
	Mirrors         []Mirror
	MirrorTransport http.RoundTripper
	Cache           Cache
	// Warn tells the user of a mirror that is passed over.
	Warn func(format string, args ...any)
}

// A source is a place that may have an image's repository.
type source struct {
	repository name.Repository
	puller     *remote.Puller
	// hasLogin says that what it gives may be private.
	hasLogin bool
}

// An Image is one that the tenant may read.
type Image struct {
	// Digest is that of the manifest for this host's platform.
	Digest   v1.Hash
	Manifest *v1.Manifest

	client *Client
	// sources start with the one that had the manifest.
	sources []source
}

// Find looks an image up. The login, which may be nil, goes only to the reference's own registry, and
// never to a mirror. A tag costs one HEAD request if its manifest is cached. A digest costs none,
// unless there is a login to check.
func (c *Client) Find(ctx context.Context, ref name.Reference, login *authn.Basic) (*Image, error) {
	if slices.ContainsFunc(strings.Split(ref.Context().RepositoryStr(), "/"), isDots) {
		return nil, noImage{errors.New("a part of its name is empty, or has only dots")}
	}
	sources, err := c.sourcesOf(ref.Context(), login)
	if err != nil {
		return nil, err
	}
	for {
		image, err := c.findAt(ctx, sources, ref)
		if err == nil || len(sources) == 1 || ctx.Err() != nil {
			return image, explain(err, login != nil)
		}
		c.Warn("The mirror %s did not give the image: %v", sources[0].repository.RegistryStr(), err)
		sources = sources[1:]
	}
}

// isDots is true of the parts of a path that could lead out of a mirror's prefix.
func isDots(part string) bool { return strings.Trim(part, ".") == "" }

func (c *Client) sourcesOf(repository name.Repository, login *authn.Basic) (sources []source, _ error) {
	for _, mirror := range c.Mirrors {
		if mirror.Of.Name() != repository.RegistryStr() {
			continue
		}
		copied, err := mirror.repository(repository.RepositoryStr())
		if err != nil {
			return nil, err
		}
		puller, err := remote.NewPuller(remote.WithTransport(mirrorTransport{mirror.URL, c.MirrorTransport, c.Transport}))
		if err != nil {
			return nil, err
		}
		sources = append(sources, source{repository: copied, puller: puller})
	}
	auth := authn.Anonymous
	if login != nil {
		auth = login
	}
	puller, err := remote.NewPuller(remote.WithTransport(c.Transport), remote.WithAuth(auth))
	return append(sources, source{repository, puller, login != nil}), err
}

// findAt asks only the first of the sources.
func (c *Client) findAt(ctx context.Context, sources []source, ref name.Reference) (*Image, error) {
	s := sources[0]
	digest, err := c.resolve(ctx, s, ref)
	if err != nil {
		return nil, err
	}
	for range maxIndexDepth {
		text, err := c.Cache.Fill(ctx, s.key(digest), func() ([]byte, error) {
			found, err := s.getManifest(ctx, s.repository.Digest(digest.String()))
			if err != nil {
				return nil, err
			}
			return found.Manifest, nil
		})
		if err != nil {
			return nil, err
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(text))
		if err != nil {
			return nil, noImage{fmt.Errorf("its manifest: %w", err)}
		}
		if len(index.Manifests) == 0 {
			manifest, err := v1.ParseManifest(bytes.NewReader(text))
			if err != nil || manifest.SchemaVersion != 2 || manifest.Config.Digest.Hex == "" {
				return nil, noImage{errors.New("its manifest is not that of an OCI or Docker image of schema 2")}
			}
			return &Image{Digest: digest, Manifest: manifest, client: c, sources: sources}, nil
		}
		i := slices.IndexFunc(index.Manifests, isForThisHost)
		if i < 0 {
			return nil, noImage{fmt.Errorf("it has nothing for linux/%s, which sandboxes here are", runtime.GOARCH)}
		}
		digest = index.Manifests[i].Digest
	}
	return nil, noImage{errors.New("its indexes lead only to other indexes")}
}

func isForThisHost(d v1.Descriptor) bool {
	return d.Platform == nil || d.Platform.Satisfies(v1.Platform{OS: "linux", Architecture: runtime.GOARCH})
}

// key keeps what a login has fetched from those who have none.
func (s source) key(digest v1.Hash) string {
	return fmt.Sprintf("%s@%s login=%t", s.repository.Name(), digest, s.hasLogin)
}

// resolve returns the digest that a reference stands for now. If there is a login, the source has
// then accepted it.
func (c *Client) resolve(ctx context.Context, s source, ref name.Reference) (v1.Hash, error) {
	var there name.Reference = s.repository.Tag(ref.Identifier())
	if _, isDigest := ref.(name.Digest); isDigest {
		there = s.repository.Digest(ref.Identifier())
		if !s.hasLogin {
			return v1.NewHash(ref.Identifier())
		}
	}
	head, err := s.puller.Head(ctx, there)
	if err == nil {
		return head.Digest, nil
	}
	if errors.As(err, new(net.Error)) {
		return v1.Hash{}, err
	}
	// The answer to a HEAD gives no reason, and some registries leave the digest out of it.
	found, err := s.getManifest(ctx, there)
	if err != nil {
		return v1.Hash{}, err
	}
	_, err = c.Cache.Fill(ctx, s.key(found.Digest), func() ([]byte, error) { return found.Manifest, nil })
	return found.Digest, err
}

// getManifest checks it against the reference, if that is a digest.
func (s source) getManifest(ctx context.Context, ref name.Reference) (*remote.Descriptor, error) {
	found, err := s.puller.Get(ctx, ref)
	if err == nil && len(found.Manifest) > maxJSONBytes {
		return nil, noImage{errors.New("its manifest is too large")}
	}
	return found, err
}

// explain says what to do about a registry's refusal. It returns any other error as it is.
func explain(err error, hasLogin bool) error {
	refusal, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	switch status := refusal.StatusCode; {
	case status == http.StatusNotFound:
		return noImage{fmt.Errorf("the registry has no such image; check its name and tag: %w", err)}
	case status == http.StatusTooManyRequests:
		return fmt.Errorf("the registry limits pulls; give a username, or have the operator set a mirror: %w", err)
	case status != http.StatusUnauthorized && status != http.StatusForbidden:
		return err
	case hasLogin:
		return noImage{fmt.Errorf("the registry refuses; check the image's name, and the username and password: %w", err)}
	}
	return noImage{fmt.Errorf("the registry refuses, so the image is missing or needs a username and password: %w", err)}
}

// Config returns the image's configuration.
func (im *Image) Config(ctx context.Context) (*v1.ConfigFile, error) {
	entry := im.Manifest.Config
	text, err := im.client.Cache.Fill(ctx, im.sources[0].key(entry.Digest), func() (text []byte, err error) {
		err = im.Read(ctx, entry.Digest, func(stream io.Reader) (err error) {
			text, err = io.ReadAll(io.LimitReader(stream, maxJSONBytes+1))
			if len(text) > maxJSONBytes {
				return errors.New("it is too large")
			}
			return err
		})
		return text, err
	})
	if err != nil {
		return nil, fmt.Errorf("its configuration: %w", err)
	}
	return v1.ParseConfigFile(bytes.NewReader(text))
}

// Read passes use one of the image's blobs, as the registry has it. The stream ends with an error
// unless the digest matches. If a mirror fails, use is called again with the next source's.
func (im *Image) Read(ctx context.Context, digest v1.Hash, use func(io.Reader) error) error {
	for sources := im.sources; ; sources = sources[1:] {
		err := sources[0].read(ctx, digest, use)
		if err == nil || len(sources) == 1 || ctx.Err() != nil {
			return err
		}
		im.client.Warn("The mirror %s did not give %s: %v", sources[0].repository.RegistryStr(), digest, err)
	}
}

func (s source) read(ctx context.Context, digest v1.Hash, use func(io.Reader) error) error {
	layer, err := s.puller.Layer(ctx, s.repository.Digest(digest.String()))
	if err != nil {
		return err
	}
	stream, err := layer.Compressed()
	if err != nil {
		return err
	}
	defer stream.Close()
	return use(stream)
}
