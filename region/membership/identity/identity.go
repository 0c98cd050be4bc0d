// Package identity says who a process is. Each has a certificate from the
// deployment's authority that names its role, region and name, and every
// connection between processes checks those on both sides.
package identity

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"skerry.dev/skerry/proto/ids"
)

// A Role is what a process may do.
type Role string

// The roles.
const (
	Gateway   Role = "gateway"
	Scheduler Role = "scheduler"
	Node      Role = "node"
)

// An ID names a process. As a pattern, an empty field matches anything.
type ID struct {
	Role   Role
	Region string // empty for a gateway
	Name   string
}

// Check returns an error unless id can name a process.
func (id ID) Check() error {
	switch {
	case id.Role == Gateway && id.Region != "":
		return errors.New("a gateway belongs to no region")
	case id.Role == Gateway:
		return ids.CheckName(string(id.Role), id.Name)
	case id.Role == Scheduler, id.Role == Node:
		return errors.Join(ids.CheckName(string(id.Role), id.Name), ids.CheckRegion(id.Region))
	default:
		return fmt.Errorf("the role must be gateway, scheduler or node, not %.80q", id.Role)
	}
}

// Matches reports whether id fits the pattern.
func (id ID) Matches(pattern ID) bool {
	return (pattern.Role == "" || pattern.Role == id.Role) &&
		(pattern.Region == "" || pattern.Region == id.Region) &&
		(pattern.Name == "" || pattern.Name == id.Name)
}

// uri is the form in a certificate: skerry://ROLE/REGION/NAME.
func (id ID) uri() *url.URL {
	return &url.URL{Scheme: "skerry", Host: string(id.Role), Path: "/" + id.Region + "/" + id.Name}
}

func (id ID) String() string { return id.uri().String() }

func idOf(cert *x509.Certificate) (ID, error) {
	for _, uri := range cert.URIs {
		if parts := strings.Split(uri.Path, "/"); uri.Scheme == "skerry" && len(parts) == 3 && parts[2] != "" {
			return ID{Role(uri.Host), parts[1], parts[2]}, nil
		}
	}
	return ID{}, errors.New("the certificate names no Skerry role")
}

// Peer returns who is at the other end of a connection that used one of our
// TLS configurations.
func Peer(state *tls.ConnectionState) (ID, error) {
	if state == nil || len(state.PeerCertificates) == 0 {
		return ID{}, errNoCertificate
	}
	return idOf(state.PeerCertificates[0])
}
