// Package journal keeps a sandbox's egress log.
package journal

import (
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
)

// MaxContacts bounds the allowed, and apart from those the refused, so that a scan
// cannot crowd out what was really reached.
const MaxContacts = 400

// maxProblemBytes keeps the fullest log within one message.
const maxProblemBytes = 200

// A Journal is safe for concurrent use. The zero value is empty.
type Journal struct {
	mu       sync.Mutex
	contacts []*networkpb.Contact
	byKey    map[key]*networkpb.Contact
	allowed  int
	dropped  uint64
	changed  bool
	recent   *Journal // nil if nothing has been noted since TakeRecent
}

type key struct {
	protocol, host, rule, coveredBy string
	port                            uint32
}

func keyOf(c *networkpb.Contact) key {
	k := key{c.Protocol, c.Name, c.Rule, c.CoveredBy, c.Port}
	if c.Name == "" {
		k.host = c.Address
	}
	return k
}

// Note counts one attempt, now. It keeps c.
func (j *Journal) Note(c *networkpb.Contact) {
	now := time.Now().UnixMilli()
	c.Count = 1
	c.FirstUnixMs, c.LastUnixMs = now, now
	c.Problem = strings.ToValidUTF8(c.Problem[:min(len(c.Problem), maxProblemBytes)], "?") // a server may have written it
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.recent == nil {
		j.recent = &Journal{}
	}
	j.recent.add(proto.CloneOf(c))
	j.add(c)
}

// TakeRecent returns the attempts since it was last called, also those that the log has had no room for.
// Those that Continue has taken in are not among them.
func (j *Journal) TakeRecent() *networkpb.Log {
	j.mu.Lock()
	defer j.mu.Unlock()
	log := &networkpb.Log{Format: networkpb.Format}
	if j.recent != nil {
		log.Contacts = j.recent.contacts
		log.Dropped = j.recent.dropped
	}
	j.recent = nil
	return log
}

func (j *Journal) add(c *networkpb.Contact) {
	j.changed = true
	switch old := j.byKey[keyOf(c)]; {
	case old != nil:
		old.Count += c.Count
		old.Address = c.Address
		old.Problem = c.Problem
		old.LastUnixMs = c.LastUnixMs
	case c.Allowed && j.allowed >= MaxContacts, !c.Allowed && len(j.contacts)-j.allowed >= MaxContacts:
		j.dropped += c.Count
	default:
		if j.byKey == nil {
			j.byKey = map[key]*networkpb.Contact{}
		}
		j.contacts = append(j.contacts, c)
		j.byKey[keyOf(c)] = c
		if c.Allowed {
			j.allowed++
		}
	}
}

// Continue takes in the log of an earlier copy of the sandbox, which may be nil.
func (j *Journal) Continue(log *networkpb.Log) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.dropped += log.GetDropped()
	for _, c := range log.GetContacts() {
		j.add(proto.CloneOf(c))
	}
}

// Log returns a copy.
func (j *Journal) Log() *networkpb.Log {
	j.mu.Lock()
	defer j.mu.Unlock()
	return proto.CloneOf(&networkpb.Log{Format: networkpb.Format, Contacts: j.contacts, Dropped: j.dropped})
}

// TakeChanged reports whether anything has been noted since it was last called.
func (j *Journal) TakeChanged() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	changed := j.changed
	j.changed = false
	return changed
}
