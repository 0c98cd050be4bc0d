package guestpb

import (
	"encoding/base64"

	"google.golang.org/protobuf/proto"
)

// IdentityHeader carries an Identity from a node to its guest.
const IdentityHeader = "Skerry-Identity"

const (
	// MaxHeaderBytes is what a guest accepts: a client's headers, and an Identity.
	MaxHeaderBytes = 256 << 10
	// MaxIdentityBytes leaves room for the client's, and for base64.
	MaxIdentityBytes = 128 << 10
)

// Header returns the value of IdentityHeader.
func (id *Identity) Header() (string, error) {
	data, err := proto.Marshal(id)
	return base64.StdEncoding.EncodeToString(data), err
}

// ParseIdentity undoes Identity.Header.
func ParseIdentity(header string) (*Identity, error) {
	data, err := base64.StdEncoding.DecodeString(header)
	if err != nil {
		return nil, err
	}
	id := &Identity{}
	return id, proto.Unmarshal(data, id)
}

// SandboxEnv returns the variables that tell a sandbox's code where it runs.
func SandboxEnv(sandboxID, templateID string) map[string]string {
	return map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": sandboxID, "E2B_TEMPLATE_ID": templateID}
}
