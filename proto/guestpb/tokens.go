package guestpb

import "net/netip"

// A guest's daemon fetches its sandbox's identity tokens from its node, and keeps them in files.
const (
	// TokensVariable is set in a sandbox that has such tokens. Its value is TokensDir.
	TokensVariable = "SKERRY_TOKENS_DIR"
	// TokensDir is in memory under both runtimes, and only root can write to it.
	TokensDir = "/dev/skerry/tokens"

	// TokensPath gives a JSON object of tokens by name.
	TokensPath = "/tokens"
	// TokensHeader has to be set, so that a server in the sandbox which fetches a
	// stranger's URL does not hand the tokens out.
	TokensHeader = "Skerry-Tokens"
)

// TokensAddress is where a node answers its guests itself. Nothing is sent there.
var TokensAddress = netip.AddrPortFrom(netip.AddrFrom4([4]byte{169, 254, 83, 75}), 80)
