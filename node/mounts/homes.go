package mounts

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/volume"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	maxHomes  = 1024
	homeRetry = 100 * time.Millisecond
)

// Homes reaches volumes wherever in the region they are, and serves this node's to others.
type Homes struct {
	*volume.Home
	creds *identity.Credentials
	peers *lru.Cache[string, *http.Transport] // by name
}

// NewHomes takes over this node's own.
func NewHomes(own *volume.Home, creds *identity.Credentials) *Homes {
	closeIdle := func(_ string, t *http.Transport) { t.CloseIdleConnections() }
	peers, _ := lru.NewWithEvict(maxHomes, closeIdle) // fails only for a size below one
	return &Homes{own, creds, peers}
}

// Close copies this node's volumes for the last time, and closes them.
func (h *Homes) Close() {
	h.Home.Close()
	h.peers.Purge()
}

// Route answers the calls that name a volume, and leaves the others to next.
func (h *Homes) Route(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(volumepb.HeaderVolume)
		if id == "" {
			next.ServeHTTP(w, r)
			return
		}
		req := &volumepb.Request{}
		switch peer, err := identity.Peer(r.TLS); {
		case err == nil && peer.Role == identity.Gateway:
			h.ServeContent(w, r, id)
		case err != nil || peer.Region != h.creds.Region:
			http.Error(w, "a volume is only for the nodes of its region", http.StatusForbidden)
		case readMessage(r.Body, req) != nil:
			http.Error(w, "the request cannot be read", http.StatusBadRequest)
		default:
			data, _ := proto.Marshal(h.Do(id, req)) // it has no strings
			_, _ = w.Write(data)
		}
	})
}

func readMessage(r io.Reader, m proto.Message) error {
	// A node adds a little to a guest's message.
	data, err := io.ReadAll(http.MaxBytesReader(nil, io.NopCloser(r), 2*volumepb.MaxMessage))
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

// ask gives EAGAIN once the home has not answered for volumepb.HomeWait.
func (h *Homes) ask(ctx context.Context, mount *volumepb.Mount, req *volumepb.Request) *volumepb.Reply {
	req.MountPath = mount.Path
	for began := time.Now(); time.Since(began) < volumepb.HomeWait && ctx.Err() == nil; time.Sleep(homeRetry) {
		reply, err := h.askOnce(ctx, h.Locate(mount), req)
		if err == nil && reply.Errno != uint32(syscall.EAGAIN) {
			return reply
		}
	}
	return &volumepb.Reply{Errno: uint32(syscall.EAGAIN)}
}

func (h *Homes) askOnce(ctx context.Context, route *volumepb.Mount, req *volumepb.Request) (*volumepb.Reply, error) {
	switch route.Node {
	case "":
		return &volumepb.Reply{Errno: uint32(syscall.ENODEV)}, nil // it has been deleted
	case h.creds.Name:
		return h.Do(route.VolumeId, req), nil
	}
	return h.askPeer(ctx, route, req)
}

func (h *Homes) askPeer(ctx context.Context, mount *volumepb.Mount, req *volumepb.Request) (*volumepb.Reply, error) {
	transport, ok := h.peers.Get(mount.Node)
	if !ok {
		transport = h.creds.Transport(identity.ID{Role: identity.Node, Region: h.creds.Region, Name: mount.Node})
		h.peers.Add(mount.Node, transport)
	}
	data, err := proto.Marshal(req)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, volumepb.HomeWait)
	defer cancel()
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+mount.Address+"/", bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	call.Header.Set(volumepb.HeaderVolume, mount.VolumeId)
	resp, err := transport.RoundTrip(call)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("node %s answered %s", mount.Node, resp.Status)
	}
	reply := &volumepb.Reply{}
	return reply, readMessage(resp.Body, reply)
}
