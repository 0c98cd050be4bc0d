package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-jose/go-jose/v4"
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

// issueWorkloadKeys gives a node the private keys, and a gateway the public ones.
func (a *Authority) issueWorkloadKeys(id ID, dir string) error {
	if id.Role == Scheduler {
		return nil
	}
	seed, err := a.secret(sealKeyFile)
	if err != nil {
		return err
	}
	signer, err := a.workloadKey()
	if err != nil {
		return err
	}
	if id.Role == Gateway {
		opener, err := sealKEM.DeriveKeyPair(seed)
		if err != nil {
			return err
		}
		return errors.Join(
			writePEM(filepath.Join(dir, sealPublicFile), &pem.Block{Type: secretBlock, Bytes: opener.PublicKey().Bytes()}),
			writePEM(filepath.Join(dir, workloadPublicFile), &pem.Block{Type: "RSA PUBLIC KEY", Bytes: x509.MarshalPKCS1PublicKey(&signer.PublicKey)}))
	}
	root, err := openRoot(filepath.Join(a.dir, egressRootKeyFile), "Skerry sandbox egress", 1)
	if err != nil {
		return err
	}
	issuer := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Skerry node " + id.Name}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	return errors.Join(
		writePEM(filepath.Join(dir, egressRootFile), &pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}),
		writeCertificate(filepath.Join(dir, egressIssuerFile), issuer, certificateLifetime, &root),
		writeRSA(filepath.Join(dir, workloadKeyFile), signer),
		writePEM(filepath.Join(dir, sealKeyFile), &pem.Block{Type: secretBlock, Bytes: seed}))
}

// workloadKey returns the key that signs identity tokens, made on first use.
func (a *Authority) workloadKey() (*rsa.PrivateKey, error) {
	path := filepath.Join(a.dir, workloadKeyFile)
	key, err := readKey(path, x509.ParsePKCS1PrivateKey)
	if !errors.Is(err, os.ErrNotExist) {
		return key, err
	}
	if key, err = rsa.GenerateKey(rand.Reader, workloadKeyBits); err != nil {
		return nil, err
	}
	return key, writeRSA(path, key)
}

func writeRSA(path string, key *rsa.PrivateKey) error {
	return writePEM(path, &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
}

func readKey[Key any](path string, parse func([]byte) (Key, error)) (key Key, _ error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return key, err
	}
	block, _ := pem.Decode(text)
	if block == nil {
		return key, fmt.Errorf("%s is not PEM", path)
	} else if key, err = parse(block.Bytes); err != nil {
		return key, fmt.Errorf("reading %s: %w", path, err)
	}
	return key, nil
}

// loadWorkloadKeys leaves the keys nil in credentials that were issued without them.
func (c *Credentials) loadWorkloadKeys(dir string) (err error) {
	switch c.Role {
	case Gateway:
		err = c.loadPublicKeys(dir)
	case Node:
		err = c.loadPrivateKeys(dir)
	}
	if errors.Is(err, os.ErrNotExist) && c.sealTo == nil && c.unsealWith == nil {
		return nil
	}
	return err
}

func (c *Credentials) loadPublicKeys(dir string) (err error) {
	if c.sealTo, err = readKey(filepath.Join(dir, sealPublicFile), sealKEM.NewPublicKey); err != nil {
		return err
	}
	key, err := readKey(filepath.Join(dir, workloadPublicFile), x509.ParsePKCS1PublicKey)
	if err == nil {
		c.WorkloadKey, err = webKey(key)
	}
	return err
}

func (c *Credentials) loadPrivateKeys(dir string) (err error) {
	if c.unsealWith, err = readKey(filepath.Join(dir, sealKeyFile), sealKEM.DeriveKeyPair); err != nil {
		return err
	}
	path := filepath.Join(dir, egressIssuerFile)
	issuer, err := tls.LoadX509KeyPair(path, path)
	if err != nil {
		return err
	}
	c.EgressIssuer = &issuer
	if c.EgressRoot, err = os.ReadFile(filepath.Join(dir, egressRootFile)); err != nil {
		return err
	}
	key, err := readKey(filepath.Join(dir, workloadKeyFile), x509.ParsePKCS1PrivateKey)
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
