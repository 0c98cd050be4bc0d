package networkpb

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"

	"google.golang.org/protobuf/proto"
)

// NewEgressConfig returns an EgressConfig with its digest filled in.
func NewEgressConfig(
	network *Network, directoryVersion uint64, ceiling *Lists, secrets map[string][]byte,
) *EgressConfig {
	c := &EgressConfig{Network: network, Ceiling: ceiling, Secrets: secrets}
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(c) // all its text has been through protobuf before
	sum := sha256.Sum256(data)
	c.Digest = binary.BigEndian.Uint64(sum[:]) | 1
	c.DirectoryVersion = directoryVersion // which the digest leaves out
	return c
}

// OlderThan reports whether other replaces this config. Nothing is older than nil.
func (c *EgressConfig) OlderThan(other *EgressConfig) bool {
	return cmp.Or(
		cmp.Compare(c.GetNetwork().GetVersion(), other.GetNetwork().GetVersion()),
		cmp.Compare(c.GetDirectoryVersion(), other.GetDirectoryVersion())) < 0
}

// CopyName returns the key in EgressConfig.Secrets of the node's own copy of a sealed value in the
// Network. No secret has such a name. The Network itself stays as the region's record has it,
// because a region that is restored may take it back from the node.
func CopyName(sealed []byte) string {
	sum := sha256.Sum256(sealed)
	return "#" + hex.EncodeToString(sum[:16])
}

// OwnCopy returns a sealed value of the config's Network, in the form that its node can open.
func (c *EgressConfig) OwnCopy(sealed []byte) []byte {
	if own := c.GetSecrets()[CopyName(sealed)]; own != nil {
		return own
	}
	return sealed
}
