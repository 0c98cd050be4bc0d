package directorypb

import (
	"crypto/sha256"
	"encoding/hex"
)

// NameKey returns the key of the record for a tenant's name. It is a hash, because the federation's voters
// are outside the regions that a sandbox may be limited to. It is stored, so it must never change.
func NameKey(tenant, name string) string {
	sum := sha256.Sum256([]byte(OwnKey(tenant, name)))
	return hex.EncodeToString(sum[:16])
}
