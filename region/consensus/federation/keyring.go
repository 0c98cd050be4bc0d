package federation

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	// maxGenerations allows for a rotation every day of ten years.
	maxGenerations = 4096
	// maxTokenKeys bounds the work of refusing a token. One that is older needs a new connect.
	maxTokenKeys = 16

	resealEvery = 500 * time.Millisecond
	// maxResealed keeps an entry small enough for Raft.
	maxResealed = 64
)

func (s *state) getKeyring() *keyringpb.Keyring {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.keyring
}

func (s *state) editKeyring(d *directorypb.Directory, edit func(*keyringpb.Keyring)) {
	ring := proto.CloneOf(s.getKeyring().OrOriginal())
	edit(ring)
	s.setKeyring(d, ring)
}

// setKeyring is part of the change that makes d. The keyring is replaced first, so that
// whoever is shown d gets one that is at least as new.
func (s *state) setKeyring(d *directorypb.Directory, ring *keyringpb.Keyring) {
	ring.Version = d.Version
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keyring = ring
}

func (s *state) isRemoved(id identity.ID) bool {
	current := s.directory()
	return current.Removed(string(id.Role), id.Region, id.Name)
}

// withKeyring returns a shallow copy of d with another keyring.
func withKeyring(d *directorypb.Directory, view *keyringpb.Keyring) *directorypb.Directory {
	visible := d.ShallowCopy()
	visible.Keyring = view
	return visible
}

// completeKeys does what a change of the keyring needs before it enters the log. New keys
// are made here, so that the gateway which asks for them learns only its own.
func completeKeys(change *directorypb.Change) (err error) {
	switch kind := change.Kind.(type) {
	case *directorypb.Change_OfferKeys:
		return identity.CheckOriginalKeys(kind.OfferKeys)
	case *directorypb.Change_DepositKeys:
		return identity.CheckOriginalKeys(kind.DepositKeys)
	case *directorypb.Change_Rotate:
		if kind.Rotate.Step == keyringpb.Rotation_STEP_ANNOUNCE {
			kind.Rotate.Generation, err = identity.NewGeneration(kind.Rotate.Generation.Number)
		}
	}
	return err
}

func (s *state) deposit(d *directorypb.Directory, keys *keyringpb.OriginalKeys, replace bool) {
	known := s.getKeyring().OrOriginal().Generations[0].SealKey
	if len(known) > 0 && !replace {
		return
	}
	s.editKeyring(d, func(ring *keyringpb.Keyring) {
		original := ring.Generations[0]
		original.SealKey = keys.SealKey
		if !original.IsRetired() {
			original.SigningKey = keys.SigningKey
		}
		ring.HasVaultKeys = replace
	})
}

// keepSealKeys adds the sealing keys of another keyring, which may be nil.
func (s *state) keepSealKeys(d *directorypb.Directory, other *keyringpb.Keyring) {
	if keys := other.SealKeys(); len(keys) > 0 {
		s.editKeyring(d, func(ring *keyringpb.Keyring) { ring.KeepSealKeys(keys) })
	}
}

func (s *state) rotate(d *directorypb.Directory, r *keyringpb.Rotation) error {
	number, newest := r.Generation.GetNumber(), s.getKeyring().Newest().Number
	switch {
	case r.Step == keyringpb.Rotation_STEP_ANNOUNCE && number <= newest: // a repeat
		return nil
	case number >= maxGenerations:
		return refuse("the keys can be replaced at most %d times", maxGenerations-1)
	case r.Step == keyringpb.Rotation_STEP_ANNOUNCE && number == newest+1:
		s.editKeyring(d, func(ring *keyringpb.Keyring) { ring.Generations = append(ring.Generations, r.Generation) })
	case number > newest:
		return refuse("generation %d of the keys has not been announced; try again", number)
	case r.Step == keyringpb.Rotation_STEP_USE:
		s.editKeyring(d, func(ring *keyringpb.Keyring) { ring.Generations[number].Used = true })
	case s.getKeyring().Current().Number < number:
		return refuse("generation %d of the keys is not in use; try again", number)
	default:
		s.editKeyring(d, func(ring *keyringpb.Keyring) { retire(ring.Generations[:number], r) })
	}
	return nil
}

// retire keeps each sealing key, since sandboxes, snapshots and backups may have values for it.
func retire(old []*keyringpb.Generation, r *keyringpb.Rotation) {
	for i, g := range old {
		if !g.IsRetired() {
			g.RetiredUnixMs = max(r.NowUnixMs, 1)
		}
		g.SigningKey, g.GossipKey, g.SealPublicKey = nil, nil, nil
		if r.Revoke || len(old)-i >= maxTokenKeys {
			g.Revoked = true
			g.TokenKey, g.SigningPublicKey, g.Mark = nil, nil, nil
		}
	}
}

// rewoundKeyring returns a keyring that has gone back in time, with the rotations that a
// member's later view shows, so that no retired key comes back. That view may be nil. What it
// lacks of a generation is made anew.
func rewoundKeyring(old, later *keyringpb.Keyring) (*keyringpb.Keyring, error) {
	ring := proto.CloneOf(old.OrOriginal())
	for i, seen := range later.GetGenerations() {
		if i == len(ring.Generations) {
			made, err := identity.NewGeneration(uint32(i))
			if err != nil {
				return nil, err
			}
			if len(seen.TokenKey) > 0 {
				made.TokenKey = seen.TokenKey
			}
			made.Mark = seen.Mark
			ring.Generations = append(ring.Generations, made)
		}
		g := ring.Generations[i]
		g.Used = g.Used || seen.Used
		if seen.IsRetired() {
			retire([]*keyringpb.Generation{g}, &keyringpb.Rotation{NowUnixMs: seen.RetiredUnixMs, Revoke: seen.Revoked})
		}
	}
	ring.KeepSealKeys(later.SealKeys())
	return ring, nil
}

func reseal(d *directorypb.Directory, r *directorypb.Resealing) {
	for _, value := range r.Values {
		if old := d.Secrets[value.Key]; old != nil && bytes.Equal(old.Sealed, value.Old) {
			d.Secrets[value.Key] = proto.CloneOf(old)
			d.Secrets[value.Key].Sealed = value.Sealed
		}
	}
	for _, value := range r.Webhooks {
		if old := d.Webhooks[value.Key]; old != nil && bytes.Equal(old.Sealed, value.Old) {
			d.Webhooks[value.Key] = proto.CloneOf(old)
			d.Webhooks[value.Key].Sealed = value.Sealed
		}
	}
}

// KeepSealed seals every secret for the current key whenever this voter leads, until ctx ends.
// That covers a rotation, a gateway that has not heard of one, and a restored backup.
func (v *Voter) KeepSealed(ctx context.Context, creds *identity.Credentials) {
	var done *directorypb.Directory // the last one that was found to need nothing
	for sleep(ctx, resealEvery) {
		d := v.state.directory()
		ring := v.state.getKeyring()
		hasRotated := ring.Current().Number > 0
		hasCurrentKeys := creds.Keys.Version() == ring.GetVersion()
		if d == done || !v.Leads() || !hasRotated || !hasCurrentKeys {
			continue
		}
		if err := v.resealAll(ctx, d, creds); err == nil {
			done = d
		} else if !errors.Is(err, errNotLeader) && ctx.Err() == nil {
			v.logger.Warn("sealing secrets for the new key", "error", err)
		}
	}
}

func (v *Voter) resealAll(ctx context.Context, d *directorypb.Directory, creds *identity.Credentials) error {
	add := func(values []*directorypb.Resealing_Value, key, use string, old []byte) []*directorypb.Resealing_Value {
		if creds.Keys.IsSealedForCurrentKey(old) || ctx.Err() != nil {
			return values
		}
		sealed, err := creds.Keys.Reseal(use, old)
		if err != nil {
			v.logger.Warn("a secret stays sealed for an earlier key", "secret", use, "error", err)
			return values
		}
		return append(values, &directorypb.Resealing_Value{Key: key, Old: old, Sealed: sealed})
	}
	var secrets, webhooks []*directorypb.Resealing_Value
	for key, secret := range d.Secrets {
		secrets = add(secrets, key, networkpb.SecretUse(secret.Tenant, secret.Name), secret.Sealed)
	}
	for id, webhook := range d.Webhooks {
		webhooks = add(webhooks, id, networkpb.WebhookUse(webhook.Tenant, id), webhook.Sealed)
	}
	var batches []*directorypb.Resealing
	for batch := range slices.Chunk(secrets, maxResealed) {
		batches = append(batches, &directorypb.Resealing{Values: batch})
	}
	for batch := range slices.Chunk(webhooks, maxResealed) {
		batches = append(batches, &directorypb.Resealing{Webhooks: batch})
	}
	for _, batch := range batches {
		if _, err := v.commitDirectory(&directorypb.Change{Kind: &directorypb.Change_Reseal{Reseal: batch}}); err != nil {
			return err
		}
	}
	return ctx.Err()
}
