package auth

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
)

// A Signature makes a URL stand for a sandbox's access token, for one path, user and method.
// SDKs make it, as the hash of prefix, the token and suffix.
type Signature struct{ value, prefix, suffix string }

// ReadSignature returns that of a request for /files, unless it has expired.
func ReadSignature(r *http.Request) (Signature, *api.Error) {
	query := r.URL.Query()
	operation := "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	// With a colon in the user, one signature could be read as another path's.
	user := query.Get("username")
	if strings.Contains(user, ":") || len(query.Get("path")) > httpx.MaxPathBytes || len(user) > 256 {
		return Signature{}, httpx.BadRequest("username or path is not valid")
	}
	s := Signature{
		value:  strings.ReplaceAll(query.Get("signature"), " ", "+"), // if that was not escaped
		prefix: query.Get("path") + ":" + operation + ":" + query.Get("username") + ":",
	}
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return s, httpx.BadRequest("signature_expiration must be a Unix time in seconds")
		}
		if expiry < time.Now().Unix() {
			return s, api.Errorf(http.StatusUnauthorized, "signature is already expired")
		}
		s.suffix = ":" + strconv.FormatInt(expiry, 10)
	}
	return s, nil
}

// SignedBytes says how much has to be hashed to try the signature against one sandbox.
func (s Signature) SignedBytes() int { return len(s.prefix) }

// HasSigned reports whether a signature was made with a sandbox's access token.
func (t Tokens) HasSigned(id string, s Signature) bool {
	return slices.ContainsFunc(t.Keys.TokenKeys(id), func(key []byte) bool {
		token := tokenUnder(key, accessToken, id)
		return s.isMadeWith(token) || s.isMadeWith(WithID(id, token))
	})
}

func (s Signature) isMadeWith(token string) bool {
	sum := sha256.Sum256([]byte(s.prefix + token + s.suffix))
	return same(s.value, "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
}
