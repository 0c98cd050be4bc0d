// Package webhook posts events to tenants' webhooks for the region's leader. A request reaches only what
// its tenant's sandboxes could.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/release"
)

const (
	maxInFlight = 2048
	// Connections are kept for the latest maxReceivers, so that not every event costs a handshake.
	maxReceivers = 256
	maxIdle      = 16
	idleTimeout  = 20 * time.Second
	// maxAnswerBytes is for the head of a receiver's answer, and again for its body.
	maxAnswerBytes = 64 << 10
	// checkWait is short, since a user is waiting.
	checkWait = 2 * time.Second
)

// Egress is the node's way out.
type Egress interface {
	Transport(*networkpb.EgressConfig) (*http.Transport, error)
	Judge(ctx context.Context, spec *networkpb.EgressConfig, host string) error
}

// A Poster is safe for concurrent use.
type Poster struct {
	egress     Egress
	inFlight   chan struct{}
	transports *lru.Cache[receiver, *http.Transport]
}

// A receiver's connections are its own, so none outlasts the ceiling that it was allowed by.
type receiver struct{ tenant, host, allow, deny string }

// NewPoster returns a Poster.
func NewPoster(e Egress) *Poster {
	closeIdle := func(_ receiver, t *http.Transport) { t.CloseIdleConnections() }
	transports, _ := lru.NewWithEvict(maxReceivers, closeIdle) // it fails only for a size below one
	return &Poster{egress: e, inFlight: make(chan struct{}, maxInFlight), transports: transports}
}

// Deliver carries out the command. A receiver that does not accept the event is no failure of the node's.
func (p *Poster) Deliver(ctx context.Context, d *nodepb.Deliver) *nodepb.Reply {
	select {
	case p.inFlight <- struct{}{}:
		defer func() { <-p.inFlight }()
	default:
		return reply.With(nodepb.Outcome_OUTCOME_BUSY, "busy: it is delivering %d events", maxInFlight)
	}
	try := p.post
	if d.OnlyCheck {
		try = p.check
	}
	answer := reply.Done()
	if err := try(ctx, d); err != nil {
		answer.Undelivered = strings.ToValidUTF8(fmt.Sprintf("%.300s", explain(err)), "")
	}
	return answer
}

func (p *Poster) check(ctx context.Context, d *nodepb.Deliver) error {
	ctx, cancel := context.WithTimeout(ctx, checkWait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.Url, nil)
	if err != nil {
		return err
	}
	err = p.egress.Judge(ctx, &networkpb.EgressConfig{Ceiling: d.Ceiling}, req.URL.Hostname())
	if errors.Is(err, egress.ErrRefused) {
		return err
	}
	return nil // a name that does not resolve now may do so later
}

func (p *Poster) post(ctx context.Context, d *nodepb.Deliver) error {
	ctx, cancel := context.WithTimeout(ctx, nodepb.DeliverWait)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, d.Url, bytes.NewReader(d.Body))
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "skerry/"+release.Version())
	for name, value := range d.Headers {
		req.Header.Set(name, value)
	}
	transport, err := p.transportFor(d, req.URL.Host)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req) // which follows no redirect
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusSwitchingProtocols { // its body is the connection itself, which ctx does not end
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	// The status is the answer. The body is read only so that the connection can be used again.
	defer time.AfterFunc(time.Second, cancel).Stop()
	_, _ = io.CopyN(io.Discard, resp.Body, maxAnswerBytes)
	switch resp.StatusCode / 100 {
	case 2:
		return nil
	case 3:
		return fmt.Errorf("it answered %d, and redirects are not followed; give the webhook the final URL", resp.StatusCode)
	default:
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
}

func (p *Poster) transportFor(d *nodepb.Deliver, host string) (*http.Transport, error) {
	key := receiver{d.Tenant, host, strings.Join(d.Ceiling.GetAllow(), ","), strings.Join(d.Ceiling.GetDeny(), ",")}
	if transport, ok := p.transports.Get(key); ok {
		return transport, nil
	}
	transport, err := p.egress.Transport(&networkpb.EgressConfig{Ceiling: d.Ceiling})
	if err != nil {
		return nil, err
	}
	transport.MaxIdleConnsPerHost = maxIdle
	transport.IdleConnTimeout = idleTimeout
	transport.MaxResponseHeaderBytes = maxAnswerBytes
	transport.DisableCompression = true
	p.transports.Add(key, transport)
	return transport, nil
}

// explain words an error for the tenant, without the operator's addresses.
func explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("it did not answer within %v", nodepb.DeliverWait)
	}
	if errors.Is(err, io.EOF) {
		return errors.New("it closed the connection without an answer")
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return uplink.Cause(op)
	}
	return err
}
