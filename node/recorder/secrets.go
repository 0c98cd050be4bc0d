package recorder

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/proto/guestpb"
)

// maxTokenDigests is more than a sandbox has tokens, which is two for each rotation of the keys.
const maxTokenDigests = 256

// masker returns one for the text of a call. The caller holds mu.
func (r *Recorder) masker(c *Call) *mask.Masker {
	r.secrets.Add(r.standing...)
	r.secrets.Add(r.tokens...)
	r.secrets.Add(r.network.Secrets()...)
	r.secrets.Add(c.secrets...)
	if len(r.tokens) == 0 { // a command has ended before this copy's first call
		return r.secrets.Masker().WithDigests(r.remembered.tokenDigests)
	}
	return r.secrets.Masker()
}

// A memory is what the guest keeps for the recorders of later copies and agents.
type memory struct {
	secrets      []string // oldest first
	tokenDigests []string
}

// recall takes over what earlier recorders have given the guest. The caller holds mu.
func (r *Recorder) recall(left *guestpb.BeginResponse) {
	r.remembered = memory{
		secrets:      left.Secrets[:min(len(left.Secrets), guestpb.MaxSecrets)],
		tokenDigests: left.TokenDigests[:min(len(left.TokenDigests), maxTokenDigests)],
	}
	r.secrets.Add(r.remembered.secrets...)
}

// remember gives the guest what its memory lacks, if anything. After a failure, the secrets go with each step
// until a later call succeeds in this. It needs the turn.
func (r *Recorder) remember(ctx context.Context) {
	r.mu.Lock()
	had := r.remembered
	r.unsent = slices.DeleteFunc(r.unsent, func(secret string) bool { return slices.Contains(had.secrets, secret) })
	req := &guestpb.RememberRequest{Secrets: r.unsent}
	for _, token := range r.tokens {
		req.TokenDigests = append(req.TokenDigests, mask.Digest(token))
	}
	r.mu.Unlock()
	hasNewTokens := len(req.TokenDigests) > 0 && !slices.Equal(req.TokenDigests, had.tokenDigests)
	if len(req.Secrets) == 0 && !hasNewTokens {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	if _, err := r.guest.Remember(ctx, req); err != nil && connect.CodeOf(err) != connect.CodeUnimplemented {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.remembered = memory{guestpb.LatestSecrets(slices.Concat(had.secrets, req.Secrets)), req.TokenDigests}
	r.unsent = nil
}
