// Package relay streams an HTTP exchange through a process, in both directions
// at once, holding no more of it than one buffer each way.
package relay

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"skerry.dev/skerry/region/transport/bulk"
)

// requestHeaders and responseHeaders are all that pass. Credentials do not reach
// a guest, and a guest cannot set cookies, redirect, or speak for a node.
var (
	requestHeaders = []string{
		"Accept", "Accept-Encoding", "Authorization", "Content-Encoding", "Content-Type",
		"Connect-Accept-Encoding", "Connect-Content-Encoding", "Connect-Protocol-Version", "Connect-Timeout-Ms",
		"If-Modified-Since", "If-None-Match", "If-Range", "Keepalive-Ping-Interval", "Range", "Skerry-Output-Offset",
	}
	responseHeaders = []string{
		"Accept-Ranges", "Allow", "Connect-Content-Encoding", "Content-Disposition", "Content-Encoding",
		"Content-Length", "Content-Range", "Content-Type", "Etag", "Last-Modified", "Retry-After", "Vary",
		"Skerry-Output-Offset",
	}
)

// fileMetadataPrefix starts the headers that label an uploaded file.
const fileMetadataPrefix = "X-Metadata-"

// Request returns the request that passes r on to scheme://host.
//
// Closing its body does nothing: if it could not be sent, another can be made from r.
func Request(ctx context.Context, r *http.Request, scheme, host string) *http.Request {
	header := make(http.Header, len(r.Header)+3)
	copyHeaders(header, r.Header, requestHeaders)
	for name, values := range r.Header {
		if key, ok := strings.CutPrefix(name, fileMetadataPrefix); ok && key != "" {
			header[name] = values
		}
	}
	header["User-Agent"] = nil // or net/http adds its own
	out := &http.Request{
		Method:        r.Method,
		ProtoMajor:    1,
		ProtoMinor:    1, // or net/http ignores Expect
		URL:           &url.URL{Scheme: scheme, Host: host, Path: r.URL.Path, RawQuery: r.URL.RawQuery},
		Header:        header,
		ContentLength: r.ContentLength,
	}
	if r.GetBody != nil { // gathered
		out.Body, _ = r.GetBody()
	} else if r.ContentLength != 0 {
		out.Body = io.NopCloser(r.Body)
	}
	return out.WithContext(ctx)
}

// Respond sends resp to w as it arrives, and closes it. If resp breaks off, so
// does the connection under w: a clean end would look like success.
func Respond(w http.ResponseWriter, resp *http.Response) {
	defer resp.Body.Close()
	copyHeaders(w.Header(), resp.Header, responseHeaders)
	w.WriteHeader(resp.StatusCode)

	flusher := http.NewResponseController(w)
	if resp.ContentLength < 0 {
		_ = flusher.Flush() // a stream's first bytes may be long in coming
	}
	var buffer bulk.Buffer
	defer buffer.Release()
	for {
		data, readErr := buffer.ReadOnce(resp.Body)
		if _, err := w.Write(data); err != nil && len(data) > 0 {
			panic(http.ErrAbortHandler)
		}
		if errors.Is(readErr, io.EOF) {
			return
		}
		if err := flusher.Flush(); err != nil || readErr != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		if values, ok := from[name]; ok {
			to[name] = values
		}
	}
}
