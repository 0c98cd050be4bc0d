package join

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	tokenPrefix = "skerry_join_"
	secretBytes = 32
)

// Invite fills in an invitation's ID and secrets, and returns its token. The federation
// never learns the token, so it cannot read what it hands out.
func Invite(invitation *joinpb.Invitation, vault identity.Vault, authority []byte, addresses []string) (string, error) {
	token := &joinpb.Token{
		Format:    joinpb.Format,
		Secret:    make([]byte, secretBytes),
		Authority: authority,
		Addresses: addresses,
		Roles:     invitation.Roles,
	}
	rand.Read(token.Secret)
	secrets := &joinpb.Secrets{Roles: map[string]*joinpb.Files{}}
	for _, role := range invitation.Roles {
		files, err := vault.For(identity.Role(role), invitation.Site.GetRegion())
		if err != nil {
			return "", err
		}
		if len(invitation.Site.GetTenants()) > 0 {
			files = files.WithoutSigningKey()
		}
		secrets.Roles[role] = &joinpb.Files{Files: files}
	}
	proof, err := derive(token.Secret, forProof)
	if err != nil {
		return "", err
	}
	invitation.Id = joinpb.InvitationID(proof)
	if invitation.SealedSecrets, err = seal(token.Secret, forSecrets, secrets); err != nil {
		return "", err
	}
	data, err := proto.Marshal(token)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(data) + checksum(data), err
}

// checksum finds a token that has been cut off on its way through a terminal.
func checksum(data []byte) string { return fmt.Sprintf("_%08x", crc32.ChecksumIEEE(data)) }

// ParseToken ignores white space, which mail and terminals add to long lines.
func ParseToken(text string) (*joinpb.Token, error) {
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.Join(strings.Fields(text), "")
	body, ok := strings.CutPrefix(text, tokenPrefix)
	if !ok {
		return nil, fmt.Errorf("a token starts with %s; make one with `skerry token create`", tokenPrefix)
	}
	end := max(0, strings.LastIndexByte(body, '_'))
	data, err := base64.RawURLEncoding.DecodeString(body[:end])
	if err != nil || body[end:] != checksum(data) {
		return nil, errors.New("the token is not whole; copy all of it again")
	}
	token := &joinpb.Token{}
	if err := stored.Decode(data, token, joinpb.Format); err != nil {
		return nil, fmt.Errorf("reading the token: %w", err)
	}
	return token, nil
}
