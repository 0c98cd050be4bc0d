package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// http.Client's rules are not the Fetch standard's: it turns a PUT into a GET, adds a Referer, and sends
// credentials on to a subdomain or another port.

const maxRedirects = 20

var (
	redirectStatuses = []int{
		http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect,
	}
	bodyHeaders       = []string{"Content-Encoding", "Content-Language", "Content-Location", "Content-Type"}
	credentialHeaders = []string{"Authorization", "Cookie"}
)

// follow returns the last answer, and leaves r as the request that got it.
func (c *Client) follow(ctx context.Context, r *request) (*http.Response, error) {
	for {
		resp, err := c.send(ctx, r)
		if err != nil {
			return nil, err
		}
		location := resp.Header.Get("Location")
		if !slices.Contains(redirectStatuses, resp.StatusCode) || location == "" || r.redirect == "manual" {
			return resp, nil
		}
		resp.Body.Close()
		if err := r.redirectTo(location, resp.StatusCode); err != nil {
			return nil, err
		}
	}
}

func (r *request) redirectTo(location string, status int) error {
	switch {
	case r.redirect == "error":
		return errors.New(`the server answered with a redirect, and the request has redirect: "error"`)
	case r.redirects == maxRedirects:
		return fmt.Errorf("it was redirected more than %d times", maxRedirects)
	}
	r.redirects++
	from := r.url
	if err := r.pointAt(location); err != nil {
		return fmt.Errorf("it was redirected, and %w", err)
	}
	if from.Scheme != r.url.Scheme || !strings.EqualFold(from.Host, r.url.Host) {
		r.drop(credentialHeaders)
	}
	isMovedPost := r.method == http.MethodPost && (status == http.StatusMovedPermanently || status == http.StatusFound)
	if isMovedPost || status == http.StatusSeeOther && r.method != http.MethodHead {
		r.method = http.MethodGet
		r.body = nil
		r.drop(bodyHeaders)
	}
	return nil
}

func (r *request) drop(headers []string) {
	for _, name := range headers {
		r.header.Del(name)
	}
}
