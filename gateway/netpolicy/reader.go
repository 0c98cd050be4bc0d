// Package netpolicy turns the network and iam options of a request into a sandbox's network
// policy, and back. It checks them, and seals whatever may be a credential.
package netpolicy

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
)

// Limits of the network and iam options. docs/network.md lists them.
const (
	maxRules        = 64
	maxPlaceholders = 32
	maxEgressBytes  = 64 << 10
	maxHTTPSPorts   = 64
	maxIAMTokens    = 16
	maxIAMTextBytes = 512
	maxSOCKSBytes   = 255
	maxProxyCABytes = 8 << 10
	// MaxSecretBytes is for the value of a header, and so for that of a secret.
	MaxSecretBytes = 8 << 10
)

// Keys are a gateway's. *identity.Credentials has them.
type Keys interface {
	Seal(use, value string) ([]byte, error)
	VerifyingKeys(now time.Time) []jose.JSONWebKey
}

// A Reader reads options. It is safe for concurrent use.
type Reader struct {
	Keys Keys
	// Directory returns the gateway's copy, which has the secrets that rules may name.
	Directory func() *directorypb.Directory
	// Issuer is that of identity tokens.
	Issuer string
}

// ReadNetwork checks a create's options. The network is nil if all are as by default. It may
// add a variable to the body's.
func (r *Reader) ReadNetwork(tenant string, body *api.NewSandbox) (_ *networkpb.Network, err error) {
	network := &networkpb.Network{}
	network.Ingress, err = readIngress(body.Network)
	if err != nil {
		return nil, err
	}
	if len(body.IAM.Tokens) > 0 {
		network.Workload, err = r.readWorkload(body.IAM)
		if err != nil {
			return nil, err
		}
	}
	offline := httpx.IsOff(body.AllowInternetAccess) || httpx.IsOff(body.InternetAsInReplies)
	network.Egress, err = r.ReadEgress(tenant, body.Network.Egress, offline, network.Workload)
	if err != nil {
		return nil, err
	}
	if network.Workload != nil {
		network.Workload.Readable, err = readTokenFiles(body)
		if err != nil {
			return nil, err
		}
	}
	return unlessEmpty(network), nil
}

// Seal is for a value that only schedulers, and the node of a sandbox that uses it, may read.
func (r *Reader) Seal(use, value string) ([]byte, error) {
	sealed, err := r.Keys.Seal(use, value)
	if err != nil {
		return nil, api.Errorf(http.StatusNotImplemented, "this gateway cannot take secrets: %v", err)
	}
	return sealed, nil
}

// unlessEmpty returns nil for a message in which nothing is set.
func unlessEmpty[M proto.Message](m M) (none M) {
	if proto.Size(m) == 0 {
		return none
	}
	return m
}

func readIngress(body api.Network) (*networkpb.Ingress, error) {
	notOwn := func(port uint32) bool {
		return port < 1 || port > 65535 || hostnames.Target{Port: strconv.Itoa(int(port))}.IsService()
	}
	mask := strings.ReplaceAll(body.MaskRequestHost, hostnames.PortVariable, "1")
	if len(mask) > 300 || !httpguts.ValidHostHeader(mask) {
		return nil, httpx.BadRequest(
			"maskRequestHost must be a host, with a port if need be; %s stands for the sandbox's port", hostnames.PortVariable)
	}
	if len(body.HTTPSPorts) > maxHTTPSPorts || slices.ContainsFunc(body.HTTPSPorts, notOwn) {
		return nil, httpx.BadRequest("httpsPorts lists at most %d ports from 1 to 65535, and neither %s nor %s",
			maxHTTPSPorts, api.DaemonPort, api.InterpreterPort)
	}
	return unlessEmpty(&networkpb.Ingress{
		Private:       httpx.IsOff(body.AllowPublicTraffic),
		HideLocalhost: httpx.IsOff(body.ExposeLocalhostPorts),
		MaskHost:      body.MaskRequestHost,
		HttpsPorts:    body.HTTPSPorts,
	}), nil
}
