package federation

import (
	"errors"
	"maps"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/membership/join"
)

// This file is the federation's side of backuppb.BackupHandler, whose caller is a gateway.

var errAborted = connect.NewError(connect.CodeAborted, errors.New("this scheduler does not lead the federation"))

// checkFresh returns nil if the state has every change that has been acknowledged. v may be nil.
func (v *Voter) checkFresh() error {
	if !v.Leads() || v.log.Prove() != nil {
		return errAborted
	}
	return nil
}

// Save sends the federation's part of a backup.
func (v *Voter) Save(adminKey string, send func(*backuppb.Frame) error) error {
	if err := v.checkFresh(); err != nil {
		return err
	}
	if registry := v.state.getRegistry(); registry != nil {
		if _, err := join.OpenVault(registry, adminKey); err != nil {
			return connect.NewError(connect.CodePermissionDenied, errors.New("only the admin key may have the authority's key"))
		}
	}
	taken, err := v.state.Snapshot()
	if err != nil {
		return err
	}
	d := taken.(snapshot).directory.Whole()
	return backup.Send(&backuppb.Part{Source: v.name, Counts: map[string]uint64{
		"tenants":   uint64(len(d.Tenants)),
		"keys":      uint64(len(d.Keys)),
		"secrets":   uint64(len(d.Secrets)),
		"webhooks":  uint64(len(d.Webhooks)),
		"regions":   uint64(len(d.Regions)),
		"templates": uint64(len(d.Templates) + len(d.OwnTemplates)),
		"titles":    uint64(len(d.Ownerships)), // backups have always counted ownership records under this key
		"members":   uint64(len(d.Registry.GetMembers())),
	}}, taken, send)
}

// Restore takes tenants, keys, secrets, webhooks and templates back to a backup, in one change.
// Members, leases and ownership records stay, since they describe the present.
func (v *Voter) Restore(req *backuppb.RestoreRequest) (*backuppb.RestoreResponse, error) {
	if err := v.checkFresh(); err != nil {
		return nil, err
	}
	saved := newState()
	if err := backup.Load(req.Data, saved); err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	backedUp, _ := saved.revision()
	old := backedUp.Whole()
	change := &directorypb.Restore{RevokedKeys: req.RevokedKeys, Directory: &directorypb.Directory{
		Tenants: old.Tenants, Keys: old.Keys, Secrets: old.Secrets, Templates: old.Templates, OwnTemplates: old.OwnTemplates,
		Webhooks: old.Webhooks,
	}}
	if keys := saved.keyring.SealKeys(); len(keys) > 0 {
		change.Directory.Keyring = &keyringpb.Keyring{FormerSealKeys: keys}
	}
	now, _ := v.state.revision()
	reply := describeRestore(now, change)
	if req.DryRun {
		return reply, nil
	}
	return reply, v.commitForBackup(&directorypb.Change{Kind: &directorypb.Change_Restore{Restore: change}})
}

// commitForBackup commits a change. It reports a lost lead with the code that the Backup service uses.
func (v *Voter) commitForBackup(change *directorypb.Change) error {
	_, err := v.commitDirectory(change)
	if errors.Is(err, errNotLeader) {
		return errAborted
	}
	return err
}

// restore keeps the tenants and the operator's templates that are newer, as nothing removes those.
func restore(d *directorypb.Directory, r *directorypb.Restore) {
	old := r.Directory
	maps.Copy(d.Tenants, old.Tenants)
	maps.Copy(d.Templates, old.Templates)
	keys, secrets := clone(old.Keys), clone(old.Secrets)
	maps.DeleteFunc(keys, func(hash string, _ *directorypb.Key) bool { return d.Keys[hash] == nil && !r.RevokedKeys })
	valid := map[string]bool{}
	for _, key := range keys {
		valid[key.Id] = true
	}
	d.KilledKeyIds = slices.DeleteFunc(slices.Clone(d.KilledKeyIds), func(id string) bool { return valid[id] })
	for name, secret := range secrets {
		if now := d.Secrets[name]; now != nil && isSameSecret(now, secret) {
			secrets[name] = now
		} else if now != nil { // a version never stands for two values
			secrets[name] = proto.CloneOf(secret)
			secrets[name].Version = max(now.Version, secret.Version) + 1
		}
	}
	d.Keys = keys
	d.Secrets = secrets
	d.Webhooks = takeWebhooks(d, old.Webhooks)
	d.OwnTemplates = old.OwnTemplates
}

func isSameSecret(a, b *directorypb.Secret) bool {
	// A rotation seals a value anew, and leaves its version and its time alone.
	isResealed := a.Version == b.Version && a.UpdatedUnixMs == b.UpdatedUnixMs
	isSameValue := isResealed || slices.Equal(a.Sealed, b.Sealed)
	return a.Id == b.Id && isSameValue && maps.Equal(a.Metadata, b.Metadata)
}

func describeRestore(present directorypb.Revision, r *directorypb.Restore) *backuppb.RestoreResponse {
	now := present.Whole()
	next := now.ShallowCopy()
	next.Tenants, next.Templates = clone(next.Tenants), clone(next.Templates)
	restore(next, r)
	var effects backuppb.Effects
	compare(&effects, "tenant", now.Tenants, next.Tenants, (*directorypb.Tenant).GetId)
	compare(&effects, "key", now.Keys, next.Keys, (*directorypb.Key).GetId)
	compare(&effects, "secret", now.Secrets, next.Secrets, keyOf)
	compare(&effects, "webhook", now.Webhooks, next.Webhooks, nameOfWebhook)
	compare(&effects, "template", now.Templates, next.Templates, (*directorypb.Template).GetId)
	compare(&effects, "template", now.OwnTemplates, next.OwnTemplates, templateKey)
	for hash, key := range r.Directory.Keys {
		if next.Keys[hash] == nil {
			effects.Add(backuppb.Effect_ACTION_NOTED, "key", key.Id, "it stays revoked, unless you pass --revoked-keys")
		}
	}
	reply := &backuppb.RestoreResponse{Effects: effects}
	for t, build := range directorypb.NewRevision(next).Templates.Builds(directorypb.Build_STATE_READY) {
		if image := build.Spec.GetImage(); image != nil && present.Templates.Get(t.Tenant, t.Name).Tagged(build.Id) == nil {
			reply.Images = append(reply.Images, image)
		}
	}
	return reply
}

func templateKey(t *directorypb.OwnTemplate) string { return directorypb.OwnKey(t.Tenant, t.Name) }

// compare adds the effects of replacing now with next.
func compare[M proto.Message](effects *backuppb.Effects, kind string, now, next map[string]M, name func(M) string) {
	for key, m := range next {
		if was, ok := now[key]; !ok {
			effects.Add(backuppb.Effect_ACTION_RETURNS, kind, name(m), "")
		} else if !proto.Equal(was, m) {
			effects.Add(backuppb.Effect_ACTION_REVERTS, kind, name(m), "it has been changed since")
		}
	}
	for key, m := range now {
		if _, ok := next[key]; !ok {
			effects.Add(backuppb.Effect_ACTION_DESTROYED, kind, name(m), "it is newer than the backup")
		}
	}
}

// AllOwnerships returns every ownership record, and the directory of the same moment.
func (v *Voter) AllOwnerships() (*backuppb.Ownerships, error) {
	if err := v.checkFresh(); err != nil {
		return nil, err
	}
	v.state.mu.Lock()
	ownerships := maps.Clone(v.state.ownerships)
	now := v.state.revisionLocked()
	v.state.mu.Unlock()
	return &backuppb.Ownerships{Ownerships: ownerships, Directory: now.Whole()}, nil
}

// Reissue repairs ownership records, and returns those that it names as they are afterwards.
func (v *Voter) Reissue(req *directorypb.Reissue) (*backuppb.Ownerships, error) {
	if err := v.checkFresh(); err != nil {
		return nil, err
	}
	if err := v.commitForBackup(&directorypb.Change{Kind: &directorypb.Change_Reissue{Reissue: req}}); err != nil {
		return nil, err
	}
	return &backuppb.Ownerships{Ownerships: v.state.ownershipsOf(slices.Collect(maps.Keys(req.Ownerships)))}, nil
}
