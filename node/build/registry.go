package build

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/node/build/registry"
)

// maxLayersAtOnce are fetched for one image.
const maxLayersAtOnce = 3

// pull reads an image from a registry.
func (j *build) pull(reference string, into *stage) error {
	client, done, err := j.registryClient()
	if err != nil {
		return err
	}
	defer done()
	client.Warn = func(format string, args ...any) { j.log.note(levelWarn, format, args...) }
	j.log.note(levelInfo, "Pulling %s", reference)
	image, err := j.find(j.ctx, client, reference)
	if err != nil {
		return err
	}
	j.notePulled(reference, image.Digest.String())
	config, err := image.Config(j.ctx)
	if err != nil {
		return err
	}
	entries := image.Manifest.Layers
	if err := into.useConfig(config, len(entries)); err != nil {
		return err
	}
	layers, err := j.fetchLayers(image)
	if err != nil {
		return err
	}
	for i, layer := range layers {
		into.lineage += entries[i].Digest.String()
		if err := into.image.ApplyShared(j.ctx, layer, i == len(layers)-1); err != nil {
			closeAll(layers[i+1:])
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

// registryClient returns one that reaches the operator's mirrors, and otherwise only what the tenant's
// sandboxes could, since the tenant names the registry.
func (j *build) registryClient() (_ *registry.Client, done func(), _ error) {
	uplink, err := j.uplink()
	if err != nil {
		return nil, nil, err
	}
	direct := watch(j.cfg.Host.Egress().OperatorsTransport())
	client := &registry.Client{
		Transport:       uplink,
		Mirrors:         j.cfg.Mirrors,
		MirrorTransport: direct,
		Cache:           manifestCache{j.blobs, j.recipe.Tenant},
		Warn:            func(string, ...any) {},
	}
	return client, func() {
		uplink.CloseIdleConnections()
		direct.CloseIdleConnections()
	}, nil
}

func (j *build) find(ctx context.Context, client *registry.Client, reference string) (*registry.Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	var login *authn.Basic
	if j.recipe.HasCredentialsFor(ref.Context().RegistryStr()) {
		login = &authn.Basic{Username: j.recipe.Username, Password: j.recipe.Password}
	}
	return client.Find(ctx, ref, login)
}

// fetchLayers returns an image's, in order, from the cache if that has them.
func (j *build) fetchLayers(image *registry.Image) ([]*blob, error) {
	entries := image.Manifest.Layers
	layers := make([]*blob, len(entries))
	var total atomic.Int64
	group, ctx := errgroup.WithContext(j.ctx)
	group.SetLimit(maxLayersAtOnce)
	for i, entry := range entries {
		group.Go(func() (err error) {
			key := "layer " + j.recipe.Tenant + "/" + entry.Digest.String()
			layers[i], err = j.blobs.fill(ctx, key, func() (made *blob, err error) {
				j.log.note(levelInfo, "Layer %d of %d: %.1f MB", i+1, len(entries), float64(entry.Size)/(1<<20))
				err = image.Read(ctx, entry.Digest, func(stream io.Reader) (err error) {
					made, err = j.blobs.unpack(ctx, key, stream)
					return err
				})
				return made, err
			})
			if err != nil {
				return fmt.Errorf("layer %d: %w", i+1, err)
			}
			if total.Add(layers[i].Size()) > maxLayerBytes {
				return fmt.Errorf("its layers have more than %d GiB together", maxLayerBytes>>30)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		closeAll(layers)
		return nil, err
	}
	return layers, nil
}

func closeAll(layers []*blob) {
	for _, layer := range layers {
		if layer != nil {
			layer.Close()
		}
	}
}

// manifestCache implements registry.Cache.
type manifestCache struct {
	blobs  *blobs
	tenant string
}

func (c manifestCache) Fill(ctx context.Context, key string, fetch func() ([]byte, error)) ([]byte, error) {
	key = "manifest " + c.tenant + "/" + key
	found, err := c.blobs.fill(ctx, key, func() (*blob, error) {
		text, err := fetch()
		if err != nil {
			return nil, err
		}
		return c.blobs.put(ctx, key, func(w io.Writer) error {
			_, err := w.Write(text)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	defer found.Close()
	return io.ReadAll(found)
}

// uplink reaches only what the tenant's sandboxes could, and gives up on a server that goes silent.
func (j *build) uplink() (*http.Transport, error) {
	uplink, err := j.cfg.Host.Egress().Transport(j.currentRequest().Built.EgressConfig)
	if err != nil {
		return nil, err
	}
	return watch(uplink), nil
}

// watch makes a transport give up on a server that goes silent.
func watch(transport *http.Transport) *http.Transport {
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn}, nil
	}
	return transport
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) { return watched{c.Conn, c.SetReadDeadline}.Read(p) }
