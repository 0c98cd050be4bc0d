// Package trust points a guest's tools at its node: for names, and for the roots that
// the node's proxy and the operator's network use.
package trust

import (
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"

	"skerry.dev/skerry/proto/guestpb"
)

const (
	bundleFile = "/etc/ssl/certs/ca-certificates.crt"
	// addedFile is where update-ca-certificates finds the roots again.
	addedFile = "/usr/local/share/ca-certificates/skerry.crt"
)

// Environ is for the tools that bring roots of their own.
func Environ() []string {
	return []string{"SSL_CERT_FILE=" + bundleFile, "REQUESTS_CA_BUNDLE=" + bundleFile, "NODE_EXTRA_CA_CERTS=" + addedFile}
}

// Install writes the files under root. It may be repeated.
func Install(root string, roots []byte) error {
	bundle, err := os.ReadFile(filepath.Join(root, bundleFile))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	added, _ := os.ReadFile(filepath.Join(root, addedFile)) // by an earlier call
	// Most of a host's bundle is in the image already, and each copy slows every tool's start.
	known := map[string]bool{}
	newIn := func(text []byte) (found []byte) {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !known[string(block.Bytes)] {
				known[string(block.Bytes)] = true
				found = append(found, pem.EncodeToMemory(block)...)
			}
		}
		return found
	}
	newIn(bundle)
	missing := newIn(roots)
	write := func(name string, data []byte) error {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		_ = os.Remove(path) // it may be a link to nowhere
		return os.WriteFile(path, data, 0o644)
	}
	return errors.Join(
		write(addedFile, append(added, missing...)),
		write(bundleFile, append(append(bundle, '\n'), missing...)),
		write("/etc/resolv.conf", []byte("nameserver "+guestpb.Resolver+"\n")))
}
