package identity

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"maps"
	"time"

	"github.com/go-jose/go-jose/v4"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/keyringpb"
)

// This file has the original keys with which a deployment acts for sandboxes. Schedulers
// open secrets and sign identity tokens, and nodes stand in for the hosts that get those.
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

// addWorkloadKeys gives a scheduler the private keys, a gateway the public ones, and a node
// an issuer of its own.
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
	case Scheduler:
		to[sealKeyFile], to[workloadKeyFile] = v[sealKeyFile], v[workloadKeyFile]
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
		to[egressRootFile] = encodePEM("CERTIFICATE", root.pair.Leaf.Raw)
		to[egressIssuerFile], err = encodePair(issuer, key)
		return err
	}
	return nil
}

// WithoutSigningKey returns the files for a reserved region's scheduler, whose host may be a tenant's.
func (f Files) WithoutSigningKey() Files {
	rest := maps.Clone(f)
	delete(rest, workloadKeyFile)
	return rest
}

// OriginalKeys returns the private keys that schedulers need.
func (v Vault) OriginalKeys() (*keyringpb.OriginalKeys, error) {
	original, err := Files(v).originalKeys()
	return &keyringpb.OriginalKeys{SealKey: original.SealKey, SigningKey: original.SigningKey}, err
}

// originalKeys returns the sealing and signing keys that are among the files.
func (f Files) originalKeys() (*keyringpb.Generation, error) {
	g := &keyringpb.Generation{}
	var errs []error
	for name, key := range map[string]*[]byte{sealKeyFile: &g.SealKey, sealPublicFile: &g.SealPublicKey} {
		if f[name] != nil {
			secret, err := f.secret(name)
			*key = secret
			errs = append(errs, err)
		}
	}
	for name, key := range map[string]*[]byte{workloadKeyFile: &g.SigningKey, workloadPublicFile: &g.SigningPublicKey} {
		if f[name] != nil {
			der, err := parseKey(f, name, func(der []byte) ([]byte, error) { return der, nil })
			*key = der
			errs = append(errs, err)
		}
	}
	return g, errors.Join(errs...)
}

// loadEgressKeys leaves EgressIssuer and EgressRoot nil in credentials that were issued without them.
func (c *Credentials) loadEgressKeys(files Files) (err error) {
	if files[egressIssuerFile] == nil {
		return nil
	}
	if c.EgressIssuer, err = files.pair(egressIssuerFile); err != nil {
		return err
	}
	c.EgressRoot = files[egressRootFile]
	_, err = parseKey(files, egressRootFile, x509.ParseCertificate)
	return err
}

// webKey gives the two halves of a key the same ID.
func webKey(key any) (*jose.JSONWebKey, error) {
	web := &jose.JSONWebKey{Key: key, Algorithm: string(jose.RS256), Use: "sig"}
	thumbprint, err := web.Thumbprint(crypto.SHA256)
	web.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	return web, err
}
