package gossip

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/memberlist"

	"skerry.dev/skerry/region/membership/identity"
)

func newKeyring(creds *identity.Credentials) (*memberlist.Keyring, error) {
	current, accepted := creds.Keys.GossipKeys()
	return memberlist.NewKeyring(accepted, current)
}

// followKeys copies each change of the credentials' gossip keys to memberlist, until ctx ends.
func (m *Member) followKeys(ctx context.Context) {
	for {
		changed := m.cfg.Credentials.Keys.Changed()
		if err := m.useKeys(m.cfg.Credentials.Keys.GossipKeys()); err != nil {
			m.cfg.Logger.Error("changing gossip's keys", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
	}
}

func (m *Member) useKeys(current []byte, accepted [][]byte) error {
	if err := errors.Join(m.keyring.AddKey(current), m.keyring.UseKey(current)); err != nil {
		return err
	}
	var errs []error
	// Go from the end: to remove any other key, memberlist writes to a list that it may be reading.
	for _, key := range slices.Backward(slices.Clone(m.keyring.GetKeys())) {
		if !slices.ContainsFunc(accepted, func(other []byte) bool { return slices.Equal(key, other) }) {
			errs = append(errs, m.keyring.RemoveKey(key))
		}
	}
	for _, key := range accepted {
		errs = append(errs, m.keyring.AddKey(key))
	}
	return errors.Join(errs...)
}
