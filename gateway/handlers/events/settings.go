package events

import (
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
)

const (
	maxNameLength  = 128
	maxURLBytes    = 2048
	maxSecretBytes = 1024
)

// checkWhole refuses a new webhook's settings if they lack any that it needs.
func checkWhole(body api.WebhookSettings) error {
	switch {
	case body.Name == nil:
		return httpx.BadRequest("a webhook needs a name")
	case body.URL == nil:
		return httpx.BadRequest("a webhook needs a url")
	case body.Events == nil:
		return httpx.BadRequest("a webhook needs events, a list of types such as %s", api.LifecycleKilled)
	case body.Secret == nil:
		return httpx.BadRequest("a webhook needs a signatureSecret, by which its receiver can tell our requests from others")
	}
	return nil
}

// readSettings checks those that are given. It leaves the secret to its caller, who can seal it.
func readSettings(body api.WebhookSettings) (_ *directorypb.Webhook, err error) {
	w := &directorypb.Webhook{Enabled: !httpx.IsOff(body.Enabled)}
	if body.Name != nil {
		w.Name = strings.TrimSpace(*body.Name)
		if w.Name == "" || utf8.RuneCountInString(w.Name) > maxNameLength {
			return nil, httpx.BadRequest("name must have 1 to %d characters", maxNameLength)
		}
	}
	if body.URL != nil {
		w.Url = strings.TrimSpace(*body.URL)
		if err := checkURL(w.Url); err != nil {
			return nil, err
		}
	}
	if body.Secret != nil && (*body.Secret == "" || len(*body.Secret) > maxSecretBytes) {
		return nil, httpx.BadRequest("signatureSecret must have 1 to %d bytes", maxSecretBytes)
	}
	if body.Events != nil && len(body.Events) == 0 {
		return nil, httpx.BadRequest("events must have at least one type; to get none, set enabled to false")
	}
	w.Types, err = readTypes("events", body.Events)
	return w, err
}

// checkURL never quotes a whole URL, which may have a token in it.
func checkURL(text string) error {
	if len(text) > maxURLBytes {
		return httpx.BadRequest("url is too long: the limit is %d bytes", maxURLBytes)
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(text, " ") {
		return httpx.BadRequest("url must be an absolute http:// or https:// URL, without spaces")
	}
	if u.User != nil {
		return httpx.BadRequest("url must not have a user or a password, since it is shown; check the signature instead")
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return httpx.BadRequest("the port of url must be from 1 to 65535")
	}
	return checkHost(u.Hostname())
}

func checkHost(host string) error {
	if addr, err := netip.ParseAddr(host); err == nil && addr.Zone() == "" {
		return nil
	}
	name, ok := networkpb.HostName(host)
	if ascii, err := idna.Lookup.ToASCII(host); !ok && err == nil {
		name, ok = networkpb.HostName(ascii)
	}
	switch {
	case !ok:
		return httpx.BadRequest("the host of url, %.80q, is neither a domain nor an address in its usual form", host)
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		return httpx.BadRequest("a webhook cannot reach localhost; give an address that an operator has opened " +
			"with --egress-allow, or a public one")
	}
	return nil
}
