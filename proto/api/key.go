package api

import (
	"crypto/sha256"
	"encoding/hex"
)

// HashKey returns what is stored in place of an API key. Keys are long and
// random, so a fast hash is enough.
func HashKey(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
