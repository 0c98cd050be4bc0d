// Package joinpb is how a process becomes a member of a deployment, and stays one.
package joinpb

import (
	"crypto/sha256"
	"encoding/hex"
)

// Format is the version of Token, Place and Registry that this build writes.
const Format = 1

// InvitationID returns the ID of the invitation that a proof is for.
func InvitationID(proof []byte) string {
	sum := sha256.Sum256(proof)
	return hex.EncodeToString(sum[:])
}
