package networkpb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"google.golang.org/protobuf/proto"
)

// NewPermit fills in the digest.
func NewEgressConfig(network *Network, directoryVersion uint64, ceiling *Lists, secrets map[string][]byte) *EgressConfig {
	p := &EgressConfig{Network: network, Ceiling: ceiling, Secrets: secrets}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(p) // all its text has been through protobuf before
	sum := sha256.Sum256(data)
	p.DirectoryVersion, p.Digest = directoryVersion, binary.BigEndian.Uint64(sum[:])|1
	return p
}

// OlderThan reports whether the other has overtaken it. Nothing is older than nil.
func (p *EgressConfig) OlderThan(other *EgressConfig) bool {
	return cmp.Or(
		cmp.Compare(p.GetNetwork().GetVersion(), other.GetNetwork().GetVersion()),
		cmp.Compare(p.GetDirectoryVersion(), other.GetDirectoryVersion())) < 0
}

// CopyName is where a permit's Secrets have the node's own copy of a sealed value of its Network.
// The Network itself stays as the record has it, since a region that is restored may take it
// back from the node. No secret has such a name.
func CopyName(sealed []byte) string {
	sum := sha256.Sum256(sealed)
	return "#" + hex.EncodeToString(sum[:16])
}

// OwnCopy returns a sealed value of the permit's Network, in the form that its node can open.
func (p *EgressConfig) OwnCopy(sealed []byte) []byte {
	if own := p.GetSecrets()[CopyName(sealed)]; own != nil {
		return own
	}
	return sealed
}
