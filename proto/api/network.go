package api

import "time"

// Redacted stands in replies for a header's value that has no placeholder.
const Redacted = "[redacted]"

// Egress is what a sandbox may reach.
type Egress struct {
	AllowOut    []string          `json:"allowOut,omitempty"`
	DenyOut     []string          `json:"denyOut,omitempty"`
	Rules       map[string][]Rule `json:"rules,omitempty"` // by domain or wildcard
	EgressProxy *EgressProxy      `json:"egressProxy,omitempty"`

	// DNSServers is recognised only so that asking for it is an error.
	DNSServers []string `json:"dnsServers,omitempty"`
}

// Network is the option of a create.
type Network struct {
	Egress
	AllowPublicTraffic   *bool    `json:"allowPublicTraffic,omitempty"`   // true if nil
	ExposeLocalhostPorts *bool    `json:"exposeLocalhostPorts,omitempty"` // true if nil
	MaskRequestHost      string   `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []uint32 `json:"httpsPorts,omitempty"`
}

// NetworkUpdate is the body of PUT /sandboxes/{id}/network. What it leaves out is cleared.
type NetworkUpdate struct {
	Egress
	AllowInternetAccess *bool `json:"allow_internet_access,omitempty"` // true if nil
}

// A Rule changes the HTTPS requests to a host.
type Rule struct {
	Transform Transform `json:"transform"`
}

// Transform sets headers. Their values may hold placeholders.
type Transform struct {
	Headers map[string]string `json:"headers,omitempty"`
}

// EgressProxy is a SOCKS5 proxy. Replies leave out Password and TLS.CACert.
type EgressProxy struct {
	Address  string          `json:"address"`
	Username string          `json:"username,omitempty"`
	Password string          `json:"password,omitempty"`
	TLS      *EgressProxyTLS `json:"tls,omitempty"`
}

// EgressProxyTLS secures the hop to an EgressProxy.
type EgressProxyTLS struct {
	Enabled    bool   `json:"enabled"`
	ServerName string `json:"serverName,omitempty"`
	CACert     string `json:"caCert,omitempty"`
}

// IAM is the option of a create that gives a sandbox identity tokens.
type IAM struct {
	Tokens map[string]IAMToken `json:"tokens,omitempty"`
}

// TokenJWTSVID is the type of an IAMToken that only rules can send.
const TokenJWTSVID = "JWT-SVID"

// An IAMToken is minted on the host, for the rules that name it.
type IAMToken struct {
	Audience  string `json:"audience"`
	TokenType string `json:"tokenType"`
}

// EgressLog answers GET /sandboxes/{id}/egress.
type EgressLog struct {
	Contacts []Contact `json:"contacts"`
	// Dropped counts the attempts that found the log full.
	Dropped uint64 `json:"dropped"`
	// Suggested lets all of Contacts through that a sandbox's own policy can.
	Suggested Allowlist `json:"suggested"`
}

// An Allowlist can be given as the network option.
type Allowlist struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`
}

// A Contact sums up the attempts that went alike.
type Contact struct {
	Protocol string `json:"protocol"` // dns, http, tls, tcp or udp
	Name     string `json:"name,omitempty"`
	Address  string `json:"address,omitempty"`
	Port     uint32 `json:"port,omitempty"`
	Allowed  bool   `json:"allowed"`
	Rule     string `json:"rule"`
	// Problem says why the latest failed, though it was allowed.
	Problem string    `json:"problem,omitempty"`
	Count   uint64    `json:"count"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}
