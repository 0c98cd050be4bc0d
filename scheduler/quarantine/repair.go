package quarantine

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/state"
)

// soonDue is how near its end a sandbox has to be, by the old record, to get its timeout anew.
const soonDue = time.Minute

// A repair works out how a record has to change so that it agrees with an inventory.
type repair struct {
	changes amendment
	adopted *adoption
	found   *inventory
	region  string
	now     time.Time
	kept    map[string]foundCopy // by sandbox
	needed  map[string]bool      // in the store
}

// repairsOf is for a record that has adopted what is newer than it.
func repairsOf(
	adopted *adoption, region string, found *inventory, req *backuppb.SettleRequest, now time.Time,
) *amendment {
	r := &repair{
		adopted: adopted, found: found, region: region, now: now,
		kept: map[string]foundCopy{}, needed: map[string]bool{},
	}
	for _, s := range adopted.record.All() {
		r.repairSandbox(s, req.Ownerships[s.Id])
	}
	r.dropWhatIsNotStored()
	r.addTombstones(req)
	r.noteWhatIsNotOnRecord()
	r.changes.repairVolumes(adopted.record, found.volumes)
	return &r.changes
}

func (r *repair) note(action backuppb.Effect_Action, s *state.Sandbox, why string) {
	r.changes.effects.Add(action, "sandbox", s.Id, why)
}

// repairSandbox takes a nil ownership record if the sandbox has none.
func (r *repair) repairSandbox(old *state.Sandbox, ownership *directorypb.Ownership) {
	if ownership != nil && ownership.Owner != r.region {
		r.note(backuppb.Effect_ACTION_NOTED, old, "it is region "+ownership.Owner+"'s now")
		r.changes.add(&statepb.Amend{
			DropSandboxes: []*statepb.Loss{{Id: old.Id}},
			PutTombstones: []*statepb.Tombstone{{Id: old.Id, Tenant: old.Tenant, Serial: ownership.Serial, Left: true}},
		})
		return
	}
	if ownership == nil && old.Ownership.GetSerial() != 0 {
		r.drop(old, nil, "it has ended since")
		return
	}

	s := proto.CloneOf(old)
	latest, runs := r.found.copyOf(s)
	if runs {
		r.followCopy(s, latest)
	}
	r.forgetWhatIsNotStored(s)
	if whyLost := r.decideFate(s, latest, runs); whyLost != "" {
		r.drop(s, ownership, whyLost)
		return
	}
	r.protectFromOldTimeout(s)
	if ownership != nil {
		// It is claimed again, which also outdates whatever its standby has.
		s.Ownership = durable.OwnershipStateOf(ownership)
		s.Ownership.Unsettled = s.Durable()
		s.Ownership.Leaving = old.Ownership.GetLeaving()
	}
	r.needed[s.Saved.GetId()] = true
	r.needed[s.Pausing.GetId()] = true
	r.needed[s.Durability.GetLast().GetSaved().GetId()] = true
	if !proto.Equal(s, old) {
		r.changes.add(&statepb.Amend{PutSandboxes: []*state.Sandbox{s}})
	}
}

// followCopy takes over what a sandbox's running copy shows.
func (r *repair) followCopy(s *state.Sandbox, latest foundCopy) {
	if latest.epoch > s.Epoch { // it has been resumed or moved since
		s.Epoch, s.Node = latest.epoch, latest.node
		s.Pausing = nil
		s.PausedUnixMs, s.ExpiresUnixMs = 0, 0
		s.InTransit, s.Suspended = false, false
	}
	if network := r.found.networks[s.Id]; network.GetVersion() > s.Network.GetVersion() {
		s.Network = network
	}
}

func (r *repair) forgetWhatIsNotStored(s *state.Sandbox) {
	if !r.found.has(s.Saved) {
		s.Saved = nil
	}
	d := s.Durability
	if d == nil {
		return
	}
	// The standby is sent all of it again.
	d.Safe = nil
	d.ReplicatedRevision = 0
	if !r.found.has(d.Last.GetSaved()) {
		d.Last = nil
	}
}

// decideFate notes what becomes of a sandbox. If nothing is left of it, it returns why.
func (r *repair) decideFate(s *state.Sandbox, latest foundCopy, runs bool) (whyLost string) {
	switch {
	case s.Paused() && s.Saved == nil:
		return "the store no longer has its pause"
	case s.Asleep() && s.ExpiresUnixMs != 0 && s.ExpiresUnixMs < r.now.UnixMilli():
		return "it has been paused for longer than its retention"
	case runs:
		r.kept[s.Id] = latest
		s.Confirmed = true
	case s.Paused(), s.Pausing != nil && r.found.stored[s.Pausing.Id] != nil:
	case r.found.hasShutdownSave(s):
		r.needed[nodepb.ShutdownID(s.Id, s.Epoch)] = true
	case s.LastSaved() != nil:
		taken := time.UnixMilli(s.LastSaved().TakenUnixMs).UTC().Format(time.RFC3339)
		r.note(backuppb.Effect_ACTION_REVERTS, s, "it goes back to its pause or checkpoint of "+taken)
	case r.found.answered[s.Node]:
		return "it was running, and is no longer on node " + s.Node
	default:
		r.note(backuppb.Effect_ACTION_GONE, s, "it was running on node "+s.Node+", and is lost unless that returns with it")
	}
	return ""
}

// protectFromOldTimeout is there since a user may have extended a timeout after the record was made.
func (r *repair) protectFromOldTimeout(s *state.Sandbox) {
	if s.Asleep() {
		return
	}
	if s.EndUnixMs < r.now.Add(soonDue).UnixMilli() {
		s.EndUnixMs = r.now.UnixMilli() + expiry.OwnTimeoutMs(s)
	}
	// Nobody has chosen this record, so a timeout that is too early must lose nothing.
	if r.adopted.sandboxes[s.Id] || r.adopted.record.OperatorState().Behind != "" {
		s.Lifecycle = cmp.Or(s.Lifecycle, &schedulerpb.Lifecycle{})
		s.Lifecycle.PauseOnTimeout = true
	}
}

// drop leaves a tombstone if there is an ownership record, so that the leader ends that.
func (r *repair) drop(s *state.Sandbox, ownership *directorypb.Ownership, why string) {
	r.note(backuppb.Effect_ACTION_GONE, s, why)
	loss := &statepb.Loss{Id: s.Id, Tenant: s.Tenant, Reason: "it was lost when its region was restored: " + why}
	step := &statepb.Amend{DropSandboxes: []*statepb.Loss{loss}}
	if ownership != nil {
		tombstone := &statepb.Tombstone{Id: s.Id, Tenant: s.Tenant, Serial: ownership.Serial, Standby: ownership.Standby}
		step.PutTombstones = []*statepb.Tombstone{tombstone}
	}
	r.changes.add(step)
}

func (r *repair) dropWhatIsNotStored() {
	for _, s := range r.adopted.record.Snapshots(state.Any) {
		r.needed[s.Saved.GetId()] = true
		if !r.found.has(s.Saved) {
			r.changes.effects.Add(backuppb.Effect_ACTION_GONE, "snapshot", s.Id, "the store no longer has it")
			r.changes.add(&statepb.Amend{DropSnapshotIds: []string{s.Id}})
		}
	}
	for _, replica := range r.adopted.record.Replicas() {
		r.needed[replica.Checkpoint.Saved.GetId()] = true
		if !r.found.has(replica.Checkpoint.Saved) {
			r.changes.add(&statepb.Amend{DropReplicaIds: []string{replica.Sandbox.Id}})
		}
	}
}

// addTombstones sees to it that the region that an ID names never denies a sandbox that lives elsewhere.
func (r *repair) addTombstones(req *backuppb.SettleRequest) {
	record := r.adopted.record
	for id, ownership := range req.Ownerships {
		born, _ := ids.BirthRegion(id)
		hasLeft := born == r.region && ownership.Owner != r.region
		if hasLeft && record.Get(id) == nil && record.Tombstone(id) == nil {
			tombstone := &statepb.Tombstone{Id: id, Tenant: req.Tenants[id], Serial: ownership.Serial, Left: true}
			r.changes.add(&statepb.Amend{PutTombstones: []*statepb.Tombstone{tombstone}})
		}
	}
}

// noteWhatIsNotOnRecord tells the operator what syncs and garbage collection will destroy.
func (r *repair) noteWhatIsNotOnRecord() {
	const destroyed = backuppb.Effect_ACTION_DESTROYED
	for id, found := range r.found.copies {
		for _, c := range found {
			if c != r.kept[id] {
				r.changes.effects.Add(destroyed, "sandbox", id, "node "+c.node+" has a copy that is not on record")
			}
		}
	}
	for id, ref := range r.found.stored {
		if key := timelinepb.KeyIn(id); key != "" {
			log := timelinepb.LogID(key, 0)
			if id == log && !r.adopted.record.Uses(log) { // which stands for its checkpoints too
				r.changes.effects.Add(destroyed, "stored state", ref.Tenant+"/"+id, "it is a timeline that is not on record")
			}
			continue
		}
		if !r.needed[id] && !directorypb.IsImageID(id) {
			const why = "it is a pause, snapshot or checkpoint that is not on record"
			r.changes.effects.Add(destroyed, "stored state", ref.Tenant+"/"+id, why)
		}
	}
}
