package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"time"

	"github.com/go-jose/go-jose/v4"

	"skerry.dev/skerry/proto/ids"
)

// This file has the keys with which nodes act for sandboxes: they open secrets,
// sign identity tokens, and stand in for the hosts that get those.
const (
	sealKeyFile        = "seal.key"
	sealPublicFile     = "seal.pub"
	workloadKeyFile    = "workload.pem"
	workloadPublicFile = "workload.pub"
	// egressRootFile is trusted inside sandboxes and nowhere else. It is one for the
	// whole deployment, since a sandbox that moves takes its roots along.
	egressRootFile    = "egress-root.pem"
	egressIssuerFile  = "egress-issuer.pem"
	egressRootKeyFile = "egress-authority.pem"

	workloadKeyBits = 2048 // RS256 is the one algorithm that every cloud takes
)

func newWorkloadKey() ([]byte, error) {
	key, err := rsa.GenerateKey(rand.Reader, workloadKeyBits)
	if err != nil {
		return nil, err
	}
	return encodePEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)), nil
}

// addWorkloadKeys gives a node the private keys, and a gateway the public ones.
func (v Vault) addWorkloadKeys(role Role, to Files) error {
	switch role {
	case Gateway:
		opener, err := parseKey(Files(v), sealKeyFile, sealKEM.DeriveKeyPair)
		signer, signerErr := parseKey(Files(v), workloadKeyFile, x509.ParsePKCS1PrivateKey)
		if err := errors.Join(err, signerErr); err != nil {
			return err
		}
		to[sealPublicFile] = encodePEM(secretBlock, opener.PublicKey().Bytes())
		to[workloadPublicFile] = encodePEM("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&signer.PublicKey))
	case Node:
		root, err := ParseSigner(v[egressRootKeyFile])
		key, keyErr := NewKey()
		if err := errors.Join(err, keyErr); err != nil {
			return err
		}
		issuer, err := root.sign(&x509.Certificate{
			Subject: pkix.Name{CommonName: "Skerry node " + ids.Random()}, KeyUsage: x509.KeyUsageCertSign,
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
		}, key.Public(), time.Until(root.pair.Leaf.NotAfter))
		if err != nil {
			return err
		}
		to[sealKeyFile], to[workloadKeyFile], to[egressRootFile] = v[sealKeyFile], v[workloadKeyFile], encodePEM("CERTIFICATE", root.pair.Leaf.Raw)
		to[egressIssuerFile], err = encodePair(issuer, key)
		return err
	}
	return nil
}

// loadWorkloadKeys leaves the keys nil in credentials that were issued without them.
func (c *Credentials) loadWorkloadKeys(files Files) error {
	switch {
	case c.Role == Gateway && files[sealPublicFile] != nil:
		return c.loadPublicKeys(files)
	case c.Role == Node && files[sealKeyFile] != nil:
		return c.loadPrivateKeys(files)
	}
	return nil
}

func (c *Credentials) loadPublicKeys(files Files) (err error) {
	if c.sealTo, err = parseKey(files, sealPublicFile, sealKEM.NewPublicKey); err != nil {
		return err
	}
	key, err := parseKey(files, workloadPublicFile, x509.ParsePKCS1PublicKey)
	if err == nil {
		c.WorkloadKey, err = webKey(key)
	}
	return err
}

func (c *Credentials) loadPrivateKeys(files Files) (err error) {
	if c.unsealWith, err = parseKey(files, sealKeyFile, sealKEM.DeriveKeyPair); err != nil {
		return err
	}
	if c.EgressIssuer, err = files.pair(egressIssuerFile); err != nil {
		return err
	}
	if _, err := parseKey(files, egressRootFile, x509.ParseCertificate); err != nil {
		return err
	}
	c.EgressRoot = files[egressRootFile]
	key, err := parseKey(files, workloadKeyFile, x509.ParsePKCS1PrivateKey)
	if err == nil {
		c.WorkloadKey, err = webKey(key)
	}
	return err
}

// webKey gives the two halves of a key the same ID.
func webKey(key any) (*jose.JSONWebKey, error) {
	web := &jose.JSONWebKey{Key: key, Algorithm: string(jose.RS256), Use: "sig"}
	thumbprint, err := web.Thumbprint(crypto.SHA256)
	web.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	return web, err
}
