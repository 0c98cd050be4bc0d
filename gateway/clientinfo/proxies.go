package clientinfo

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// TrustedProxies are the peers whose forwarding headers are believed.
type TrustedProxies []netip.Prefix

func (t TrustedProxies) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// clientOf returns the last address on a request's way that is no trusted proxy's. What
// comes before that in X-Forwarded-For is the client's own word.
func (t TrustedProxies) clientOf(r *http.Request) netip.Addr {
	peer := parseHop(r.RemoteAddr)
	forwarded := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
	if forwarded == "" {
		forwarded = r.Header.Get("X-Real-Ip")
	}
	client := peer
	for _, hop := range slices.Backward(strings.Split(forwarded, ",")) {
		if !t.contain(client) {
			break
		}
		client = parseHop(hop)
		if !client.IsValid() {
			return peer
		}
	}
	return client
}

// parseHop reads an address with or without a port, which Azure's proxies add. It returns
// the zero address for anything else.
func parseHop(text string) netip.Addr {
	text = strings.TrimSpace(text)
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		addr = withPort.Addr()
	}
	return addr.Unmap().WithZone("")
}
