package skerry

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// maxReplyBytes is the default of WithMaxReplyBytes.
const maxReplyBytes = 64 << 20

// silenceTimeout is how long a gateway may leave a handshake or a ping unanswered.
const silenceTimeout = 30 * time.Second

// A Client calls one gateway with one key. It is safe for concurrent use.
// A refusal by the gateway or a sandbox is returned as an *api.Error.
type Client struct {
	Events   Events
	Webhooks Webhooks
	Isolates Isolates

	url      string
	key      string
	http     *http.Client
	own      *http.Transport
	maxReply int
}

// An Option changes a Client that is being made.
type Option func(*Client)

// WithTransport sends all requests through a transport of the caller's.
func WithTransport(transport http.RoundTripper) Option {
	return func(c *Client) { c.http.Transport = transport }
}

// WithRootCAs trusts these authorities, in place of the system's and $SSL_CERT_FILE. It
// does not change a transport of the caller's.
func WithRootCAs(roots *x509.CertPool) Option {
	return func(c *Client) { c.own.TLSClientConfig = &tls.Config{RootCAs: roots} }
}

// WithMaxReplyBytes bounds what is held in memory of one reply, one result of a cell,
// or all that RunCell or ReadFile gathers. The default is 64 MiB. Streams have no bound.
func WithMaxReplyBytes(n int) Option { return func(c *Client) { c.maxReply = n } }

// New returns a client of the gateway at url. key is an API key, or the admin
// key for the operator's calls.
func New(url, key string, options ...Option) *Client {
	own := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		MaxIdleConnsPerHost: 128,
		DisableCompression:  true,
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: silenceTimeout,
		// All calls share a connection, so one that leads nowhere has to be found out.
		HTTP2: &http.HTTP2Config{SendPingTimeout: silenceTimeout, PingTimeout: silenceTimeout},
	}
	c := &Client{url: strings.TrimRight(url, "/"), key: key, maxReply: maxReplyBytes, own: own}
	c.Events, c.Webhooks = Events{c}, Webhooks{c}
	c.Isolates = Isolates{c}
	c.http = &http.Client{
		Transport: own,
		// A redirect would take the key to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	for _, option := range options {
		option(c)
	}
	return c
}

// Close closes the connections that are kept for later calls.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// StatusOf returns the HTTP status of a refusal, or 0 for any other error.
func StatusOf(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Code
	}
	return 0
}

// Ready returns nil while the gateway wants clients. It needs no key.
func (c *Client) Ready(ctx context.Context) error {
	_, _, err := exchange[struct{}](ctx, c, http.MethodGet, "/readyz", http.Header{}, nil)
	return err
}

// Regions returns the regions, nearest first.
func (c *Client) Regions(ctx context.Context) ([]api.Region, error) {
	return call[[]api.Region](ctx, c, http.MethodGet, "/regions", nil)
}

func call[Reply any](ctx context.Context, c *Client, method, path string, body any) (Reply, error) {
	reply, _, err := callWith[Reply](ctx, c, method, path, http.Header{}, body)
	return reply, err
}

// callWith makes a call to the control plane, and also returns the reply's headers.
func callWith[Reply any](
	ctx context.Context, c *Client, method, path string, header http.Header, body any,
) (reply Reply, _ http.Header, err error) {
	header.Set(api.HeaderAPIKey, c.key)
	return exchange[Reply](ctx, c, method, path, header, body)
}

// exchange sends JSON and reads JSON, with no credentials but those in header.
func exchange[Reply any](
	ctx context.Context, c *Client, method, path string, header http.Header, body any,
) (reply Reply, _ http.Header, err error) {
	resp, err := c.send(ctx, method, path, header, body)
	if err != nil {
		return reply, nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, int64(c.maxReply)))
	if _, unwanted := any(reply).(struct{}); err == nil && !unwanted && resp.StatusCode != http.StatusNoContent {
		err = json.Unmarshal(data, &reply)
	}
	if err != nil {
		return reply, nil, fmt.Errorf("reading the reply to %s %s: %w", method, path, err)
	}
	return reply, resp.Header, nil
}

func (c *Client) send(ctx context.Context, method, path string, header http.Header, body any) (*http.Response, error) {
	var data []byte
	if body != nil {
		var err error
		if data, err = json.Marshal(body); err != nil {
			return nil, err
		}
		header.Set("Content-Type", "application/json")
	}
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header = header
	return c.do(req)
}

// do returns a response only if it is a success.
func (c *Client) do(req *http.Request) (*http.Response, error) {
	resp, err := c.http.Do(req)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, fmt.Errorf("%w; if the gateway has a private CA, name its certificate in $SSL_CERT_FILE", err)
	}
	if err != nil || resp.StatusCode < 300 {
		return resp, err
	}
	defer resp.Body.Close()
	refusal := &api.Error{Message: resp.Status}
	if data, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10)); err == nil {
		_ = json.Unmarshal(data, refusal) // a proxy on the way may send anything
	}
	refusal.Code = resp.StatusCode
	refusal.RewoundTo = resp.Header.Get(api.HeaderRewoundTo)
	return nil, refusal
}
