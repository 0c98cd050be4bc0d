package relay

import (
	"bytes"
	"io"
	"net/http"
)

// maxGathered is the largest body that is read before it is passed on.
const maxGathered = 64 << 10

func isSmall(r *http.Request) bool { return r.ContentLength > 0 && r.ContentLength <= maxGathered }

// gather reads a small body into memory, so that it can be sent again. net/http
// also sends the start of it with the headers, and the next process wakes once
// and not twice.
func gather(r *http.Request) error {
	defer r.Body.Close()
	data := make([]byte, r.ContentLength)
	if _, err := io.ReadFull(r.Body, data); err != nil {
		return err
	}
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
	r.Body, _ = r.GetBody()
	return nil
}

// A Client makes RPCs between processes. It gathers small requests, and follows
// no redirects.
type Client struct{ Transport http.RoundTripper }

// Do implements connect.HTTPClient.
func (c Client) Do(r *http.Request) (*http.Response, error) {
	if isSmall(r) {
		if err := gather(r); err != nil {
			return nil, err
		}
	}
	return c.Transport.RoundTrip(r)
}
