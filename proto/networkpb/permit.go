package networkpb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"

	"google.golang.org/protobuf/proto"
)

// NewPermit fills in the digest.
func NewPermit(network *Network, directoryVersion uint64, ceiling *Lists, secrets map[string][]byte) *Permit {
	p := &Permit{Network: network, Ceiling: ceiling, Secrets: secrets}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(p) // all its text has been through protobuf before
	sum := sha256.Sum256(data)
	p.DirectoryVersion, p.Digest = directoryVersion, binary.BigEndian.Uint64(sum[:])|1
	return p
}

// OlderThan reports whether the other has overtaken it. Nothing is older than nil.
func (p *Permit) OlderThan(other *Permit) bool {
	return cmp.Or(
		cmp.Compare(p.GetNetwork().GetVersion(), other.GetNetwork().GetVersion()),
		cmp.Compare(p.GetDirectoryVersion(), other.GetDirectoryVersion())) < 0
}
