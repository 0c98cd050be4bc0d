package build

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// pull reads an image from a registry. The tenant names that, so it is reached only as
// the tenant's sandboxes could reach it, and never with the host's own credentials.
func (j *build) pull(reference string, into *stage) error {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return err
	}
	uplink, err := j.cfg.Host.Egress().Transport(j.currentRequest().Built.EgressConfig)
	if err != nil {
		return err
	}
	defer uplink.CloseIdleConnections()
	dial := uplink.DialContext
	uplink.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn}, nil
	}
	auth := authn.Anonymous
	if j.recipe.Username != "" {
		auth = &authn.Basic{Username: j.recipe.Username, Password: j.recipe.Password}
	}
	j.log.note(levelInfo, "Pulling %s", ref.Name())
	image, err := remote.Image(ref, remote.WithContext(j.ctx), remote.WithTransport(uplink), remote.WithAuth(auth),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if isRefused(err) {
		return fmt.Errorf("the registry refuses; check the image's name, and the username and password: %w", err)
	}
	if err != nil {
		return err
	}
	return j.pullLayers(image, into)
}

func isRefused(err error) bool {
	refusal, ok := errors.AsType[*transport.Error](err)
	return ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden)
}

func (j *build) pullLayers(image v1.Image, into *stage) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	if size := manifest.Config.Size; size < 0 || size > maxJSONBytes {
		return errors.New("its configuration is too large")
	}
	config, err := image.ConfigFile()
	if err != nil {
		return err
	}
	if err := into.useConfig(config, len(manifest.Layers)); err != nil {
		return err
	}
	for i, entry := range manifest.Layers {
		key := "layer " + j.recipe.Tenant + "/" + entry.Digest.String()
		layer := j.blobs.get(j.ctx, key)
		into.lineage += entry.Digest.String()
		if layer == nil {
			j.log.note(levelInfo, "Layer %d of %d: %.1f MB", i+1, len(manifest.Layers), float64(entry.Size)/(1<<20))
			layer, err = j.pullLayer(image, entry.Digest, key)
		}
		if err == nil {
			err = into.image.ApplyShared(j.ctx, layer, i == len(manifest.Layers)-1)
		}
		if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

func (j *build) pullLayer(image v1.Image, digest v1.Hash, key string) (*blob, error) {
	layer, err := image.LayerByDigest(digest)
	if err != nil {
		return nil, err
	}
	stream, err := layer.Compressed() // its end is an error unless the digest matches
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return j.blobs.unpack(j.ctx, key, stream)
}

type watchedConn struct{ net.Conn }

func (c watchedConn) Read(p []byte) (int, error) { return watched{c.Conn, c.SetReadDeadline}.Read(p) }
