package mask

import (
	"crypto/sha256"
	"encoding/hex"
)

// tokenBytes is the length of a sandbox's tokens, which are in hex.
const tokenBytes = 64

// Digest returns what a token can be recognized by. It does not give the token away.
func Digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// WithDigests returns a Masker that also masks the tokens with these digests, where they are whole and not encoded.
func (m *Masker) WithDigests(digests []string) *Masker {
	more := *m
	more.digests = map[string]bool{}
	for _, digest := range digests {
		more.digests[digest] = true
	}
	return &more
}

func (m *Masker) findTokens(text string) (spans []span) {
	if len(m.digests) == 0 {
		return nil
	}
	digits := 0
	for i, b := range []byte(text) {
		digits++
		if isHex := '0' <= b && b <= '9' || 'a' <= b && b <= 'f'; !isHex {
			digits = 0
		}
		if start := i + 1 - tokenBytes; digits >= tokenBytes && m.digests[Digest(text[start:i+1])] {
			spans = append(spans, span{start, i + 1})
		}
	}
	return spans
}
