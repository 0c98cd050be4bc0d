// Package transfer copies snapshots, timelines and images between regions, from node to node. A node can
// read only what the other region's leader has offered to its region.
package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"runtime"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	maxOffers = 4096
	maxPeers  = 256
	// maxSilence is how long the other region may send nothing.
	maxSilence = 10 * time.Second
)

// A Service sends snapshots and receives them. It is safe for concurrent use.
type Service struct {
	archive *archive.Archive
	creds   *identity.Credentials
	logger  *slog.Logger

	offerLasts time.Duration
	offers     *lru.Cache[string, offer] // by ticket
	peers      *lru.Cache[identity.ID, *http.Transport]
	receiving  chan struct{} // a token for each snapshot on its way here
}

type offer struct {
	*nodepb.Offer
	ends time.Time
}

// New returns a Service whose offers last for a given time.
func New(a *archive.Archive, creds *identity.Credentials, offerLasts time.Duration, logger *slog.Logger) *Service {
	s := &Service{archive: a, creds: creds, logger: logger, offerLasts: offerLasts}
	// These fail only for a size below one.
	s.offers, _ = lru.New[string, offer](maxOffers)
	s.peers, _ = lru.NewWithEvict(maxPeers, func(_ identity.ID, t *http.Transport) { t.CloseIdleConnections() })
	s.receiving = make(chan struct{}, 4*runtime.NumCPU()+4)
	return s
}

// Close closes the idle connections to other nodes.
func (s *Service) Close() { s.peers.Purge() }

// Offer lets the nodes of one region read a snapshot, with a ticket.
func (s *Service) Offer(o *nodepb.Offer) {
	s.offers.Add(o.Ticket, offer{o, time.Now().Add(s.offerLasts)})
}

// Serve answers a node of another region.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request, peer identity.ID) {
	o, ok := s.offers.Get(r.Header.Get(nodepb.HeaderTicket))
	if !ok || o.Region != peer.Region || time.Now().After(o.ends) {
		http.Error(w, "no such snapshot is on offer", http.StatusForbidden)
		return
	}
	ctx, cancel := context.WithDeadline(r.Context(), o.ends)
	defer cancel()
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(o.ends)
	_ = conn.SetWriteDeadline(o.ends)
	defer conn.SetWriteDeadline(time.Time{}) //nolint:errcheck // the connection may have ended
	if r.URL.Path == nodepb.StepsPath {
		s.serveSteps(ctx, w, r, o.Offer)
		return
	}
	ref := o.Ref
	if step, ok := stepOnOffer(o.Offer, r); ok {
		ref = step.Checkpoint(step.Number)
	}
	manifest, err := s.archive.ManifestToSend(ctx, ref)
	if err == nil && r.URL.Query().Has(nodepb.ImageQuery) {
		manifest, err = s.archive.Manifest(ctx, nodepb.RefOf(manifest.Snapshot.GetSpec().GetImage()))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	if r.URL.Path == nodepb.ParcelPath {
		data, _ := proto.Marshal(s.archive.Store.Parcel(manifest)) // it has been read as one
		_, _ = w.Write(data)
		return
	}
	wanted := &storepb.Wanted{}
	if err = readMessage(r.Body, wanted); err == nil {
		err = s.archive.Store.Send(ctx, manifest, wanted, w)
	}
	if err != nil {
		if ctx.Err() == nil {
			s.logger.Warn("sending a snapshot", "to", peer.Name, "error", err)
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

// Receive copies a snapshot from another region into this one's store.
func (s *Service) Receive(ctx context.Context, id string, req *nodepb.Receive) (*nodepb.Reply, error) {
	select {
	case s.receiving <- struct{}{}:
		defer func() { <-s.receiving }()
	case <-ctx.Done():
		return nil, errors.New("too many snapshots are ahead of it")
	}
	ref := &nodepb.StoredRef{Tenant: req.Tenant, Id: id}
	snapshot, sizes, err := s.copyWithImage(ctx, req.Source, "?", ref, req.TrustChunks)
	if err != nil {
		return nil, err
	}
	if req.TimelineKey != "" {
		if err := s.receiveTimeline(ctx, req); err != nil {
			return nil, fmt.Errorf("copying the timeline: %w", err)
		}
	}
	saved := reply.Saved(s.creds.Name, id, snapshot)
	saved.AddedBytes = sizes.Added
	saved.OwnBytes = sizes.Own
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Saved: saved}, nil
}

// copyWithImage is copyFrom, for a snapshot. Its query begins with a question mark.
func (s *Service) copyWithImage(
	ctx context.Context, source *nodepb.Source, query string, ref *nodepb.StoredRef, trustChunks bool,
) (*nodepb.Snapshot, store.Sizes, error) {
	snapshot, sizes, err := s.copyFrom(ctx, source, query, ref, trustChunks)
	if err != nil {
		return nil, sizes, err
	}
	// The region lacks it if its template has been deleted, or has only just been built.
	image := snapshot.GetSpec().GetImage()
	if image != nil && image.Tenant != ref.Tenant {
		return nil, sizes, errors.New("the snapshot's image is another tenant's")
	}
	if err := s.fetchImage(ctx, image, source, query+"&"+nodepb.ImageQuery); err != nil {
		return nil, sizes, fmt.Errorf("copying the template's image: %w", err)
	}
	return snapshot, sizes, nil
}

// FetchImage returns nil once this region's store has an image.
func (s *Service) FetchImage(ctx context.Context, req *nodepb.FetchImage) error {
	return s.fetchImage(ctx, req.Image, req.Source, "")
}

// fetchImage returns nil once the store has an image, or if there is none. source may be nil.
func (s *Service) fetchImage(
	ctx context.Context, image *directorypb.Image, source *nodepb.Source, query string,
) error {
	if image == nil {
		return nil
	}
	_, err := s.archive.Manifest(ctx, nodepb.RefOf(image))
	if errors.Is(err, fs.ErrNotExist) && source != nil {
		_, _, err = s.copyFrom(ctx, source, query, nodepb.RefOf(image), false)
	}
	return err
}

// copyFrom stores what is on offer as ref.
func (s *Service) copyFrom(
	ctx context.Context, source *nodepb.Source, query string, ref *nodepb.StoredRef, trustChunks bool,
) (*nodepb.Snapshot, store.Sizes, error) {
	parcel := &storepb.Parcel{}
	if err := s.askForMessage(ctx, source, nodepb.ParcelPath+query, parcel); err != nil {
		return nil, store.Sizes{}, err
	}
	askForChunks := func(wanted *storepb.Wanted) (io.ReadCloser, error) {
		return s.askPeer(ctx, source, nodepb.ChunksPath+query, wanted)
	}
	sizes, err := archive.Bounded(ctx, func() (store.Sizes, error) {
		return s.archive.Store.Receive(ctx, ref, parcel, store.PutOptions{TrustChunks: trustChunks}, askForChunks)
	})
	return parcel.Manifest.GetSnapshot(), sizes, err
}

func (s *Service) askForMessage(ctx context.Context, source *nodepb.Source, path string, m proto.Message) error {
	body, err := s.askPeer(ctx, source, path, &storepb.Wanted{})
	if err != nil {
		return err
	}
	return errors.Join(readMessage(body, m), body.Close())
}

// askPeer returns a body that fails once its sender has gone silent.
func (s *Service) askPeer(
	ctx context.Context, source *nodepb.Source, path string, wanted *storepb.Wanted,
) (io.ReadCloser, error) {
	peer := identity.ID{Role: identity.Node, Region: source.GetRegion(), Name: source.GetNode()}
	transport, ok := s.peers.Get(peer)
	if !ok {
		transport = s.creds.Transport(peer)
		s.peers.Add(peer, transport)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	silence := time.AfterFunc(maxSilence, func() { cancel(fmt.Errorf("node %s has gone silent", peer.Name)) })
	body := &watchedBody{cancel: cancel, silence: silence}
	data, _ := proto.Marshal(wanted) // it has only numbers
	target := "https://" + source.GetAddress() + path
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(data))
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
	b.silence.Reset(maxSilence)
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
