package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/region/membership/identity"
)

// A snapshot goes to another region from node to node. A node there can read only what
// this region's leader has offered to its region.

const (
	maxOffers = 4096
	maxPeers  = 256
	// transferSilence is how long the other region may send nothing.
	transferSilence = 10 * time.Second
)

type offer struct {
	*nodepb.Offer
	ends time.Time
}

func (a *agent) offer(o *nodepb.Offer) *nodepb.Reply {
	a.offers.Add(o.Ticket, offer{o, time.Now().Add(jobTimeout)})
	return done()
}

// servePeer answers a node of another region.
func (a *agent) servePeer(w http.ResponseWriter, r *http.Request, peer identity.ID) {
	o, ok := a.offers.Get(r.Header.Get(nodepb.HeaderTicket))
	if !ok || o.Region != peer.Region || time.Now().After(o.ends) {
		http.Error(w, "no such snapshot is on offer", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithDeadline(r.Context(), o.ends)
	defer cancel()
	conn := http.NewResponseController(w)
	_, _ = conn.SetReadDeadline(o.ends), conn.SetWriteDeadline(o.ends)
	defer conn.SetWriteDeadline(time.Time{}) //nolint:errcheck // the connection may have ended
	manifest, err := a.archive.ManifestToSend(ctx, o.Ref)
	if err == nil && r.URL.Query().Has(nodepb.ImageQuery) {
		manifest, err = a.archive.Manifest(ctx, nodepb.RefOf(manifest.Snapshot.GetSpec().GetImage()))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if r.URL.Path == nodepb.ParcelPath {
		data, _ := proto.Marshal(a.archive.Store.Parcel(manifest)) // it has been read as one
		_, _ = w.Write(data)
		return
	}
	wanted := &storepb.Wanted{}
	if err = readMessage(r.Body, wanted); err == nil {
		err = a.archive.Store.Send(ctx, manifest, wanted, w)
	}
	if err != nil {
		if ctx.Err() == nil {
			a.cfg.Logger.Warn("sending a snapshot", "to", peer.Name, "error", err)
		}
		panic(http.ErrAbortHandler)
	}
}

func readMessage(r io.Reader, m proto.Message) error {
	data, err := io.ReadAll(io.LimitReader(r, store.MaxParcelBytes))
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

// receive copies a snapshot from another region into this one's store.
func (a *agent) receive(ctx context.Context, id string, req *nodepb.Receive) (*nodepb.Reply, error) {
	select {
	case a.receiving <- struct{}{}:
		defer func() { <-a.receiving }()
	case <-ctx.Done():
		return nil, errors.New("too many snapshots are ahead of it")
	}
	snapshot, sizes, err := a.copyFrom(ctx, req.Source, "", &nodepb.StoredRef{Tenant: req.Tenant, Id: id}, req.TrustChunks)
	if err != nil {
		return nil, err
	}
	// The region lacks it if its template has been deleted, or has only just been built.
	if image := snapshot.GetSpec().GetImage(); image != nil && image.Tenant != req.Tenant {
		return nil, errors.New("the snapshot's image is another tenant's")
	} else if err := a.fetchImage(ctx, image, req.Source, "?"+nodepb.ImageQuery); err != nil {
		return nil, fmt.Errorf("copying the template's image: %w", err)
	}
	reply := done()
	reply.Saved = a.describe(id, snapshot)
	reply.Saved.AddedBytes, reply.Saved.OwnBytes = sizes.Added, sizes.Own
	return reply, nil
}

// fetchImage returns nil once the store has an image, or if there is none. source may be nil.
func (a *agent) fetchImage(ctx context.Context, image *directorypb.Image, source *nodepb.Source, query string) error {
	if image == nil {
		return nil
	}
	_, err := a.archive.Manifest(ctx, nodepb.RefOf(image))
	if errors.Is(err, fs.ErrNotExist) && source != nil {
		_, _, err = a.copyFrom(ctx, source, query, nodepb.RefOf(image), false)
	}
	return err
}

// copyFrom stores what is on offer as ref.
func (a *agent) copyFrom(ctx context.Context, source *nodepb.Source, query string, ref *nodepb.StoredRef, trustChunks bool) (*nodepb.Snapshot, store.Sizes, error) {
	parcel := &storepb.Parcel{}
	body, err := a.askPeer(ctx, source, nodepb.ParcelPath+query, &storepb.Wanted{})
	if err != nil {
		return nil, store.Sizes{}, err
	}
	if err := errors.Join(readMessage(body, parcel), body.Close()); err != nil {
		return nil, store.Sizes{}, err
	}
	sizes, err := archive.Bounded(ctx, func() (store.Sizes, error) {
		return a.archive.Store.Receive(ctx, ref, parcel, store.PutOptions{TrustChunks: trustChunks}, func(wanted *storepb.Wanted) (io.ReadCloser, error) {
			return a.askPeer(ctx, source, nodepb.ChunksPath+query, wanted)
		})
	})
	return parcel.Manifest.GetSnapshot(), sizes, err
}

// askPeer returns a body that fails once its sender has gone silent.
func (a *agent) askPeer(ctx context.Context, source *nodepb.Source, path string, wanted *storepb.Wanted) (io.ReadCloser, error) {
	peer := identity.ID{Role: identity.Node, Region: source.GetRegion(), Name: source.GetNode()}
	transport, ok := a.peers.Get(peer)
	if !ok {
		transport = a.cfg.Credentials.Transport(peer)
		a.peers.Add(peer, transport)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	body := &watchedBody{cancel: cancel, silence: time.AfterFunc(transferSilence, func() { cancel(fmt.Errorf("node %s has gone silent", peer.Name)) })}
	data, _ := proto.Marshal(wanted) // it has only numbers
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+source.GetAddress()+path, bytes.NewReader(data))
	if err != nil {
		return nil, errors.Join(err, body.Close())
	}
	req.Header.Set(nodepb.HeaderTicket, source.GetTicket())
	resp, err := transport.RoundTrip(req) //nolint:bodyclose // the caller closes it
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reaching node %s: %w", peer.Name, err), body.Close())
	}
	body.body = resp.Body
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(body, 1<<10))
		return nil, errors.Join(fmt.Errorf("node %s: %s", peer.Name, bytes.TrimSpace(text)), body.Close())
	}
	return body, nil
}

type watchedBody struct {
	body    io.ReadCloser // nil until there is a response
	silence *time.Timer
	cancel  context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.silence.Reset(transferSilence)
	defer b.silence.Stop() // a slow store of our own is not the sender's fault
	return b.body.Read(p)
}

func (b *watchedBody) Close() (err error) {
	b.silence.Stop()
	if b.body != nil {
		err = b.body.Close()
	}
	b.cancel(nil)
	return err
}
