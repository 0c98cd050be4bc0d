package term

import (
	"context"
	"sync"
)

// Locks are all the locks that a leader holds across a commit or a call.
//
// They are listed in the order in which they must be taken: whoever holds one may wait only for
// one further down. A TryLock does not wait, and so may be used in any order.
//
// A leader calls other regions while it holds Sandbox, Replication or Ownership, and there is no
// order between regions. So of the calls that serve another region, only one takes any of those.
// That is the one that ends a move: its caller does not hold Ownership, and it waits for Sandbox
// only for a bounded time.
type Locks struct {
	// IdempotencyKey is held, by tenant and key, during a create that has one.
	IdempotencyKey KeyedLock
	// Snapshot is held, by ID, while a user's snapshot is made, renamed or deleted.
	Snapshot KeyedLock
	// TenantVolumes is held, by tenant, while a volume is made, so that names and sizes add up.
	TenantVolumes KeyedLock
	// Volume is held, by ID, while a volume is made, moved or erased.
	Volume KeyedLock
	// ForcedFailover is held while the region acts on an operator's word that others are down.
	ForcedFailover Lock
	// NodeSync is held, by node, while a node's copies are compared with the record.
	NodeSync KeyedLock
	// Sandbox is held, by ID, by a call or a repair that works on a sandbox, so that neither
	// takes the other's half-done work for damage. A kill does not wait for it.
	Sandbox KeyedLock
	// Replication is held, by sandbox, while a checkpoint goes to a standby.
	Replication KeyedLock
	// Ownership is held, by sandbox, while its ownership record or its replica changes.
	Ownership KeyedLock
	// CopySwitch is held, by sandbox, while a new copy is on record and the old one may still run.
	CopySwitch KeyedLock
	// NodeLease is held, by node, while a node is granted a lease or is found to have lost it.
	NodeLease KeyedLock
	// NewStore is held while a node's store may become the region's.
	NewStore Lock
	// OperatorState is held from reading that to committing its edit.
	OperatorState Lock
	// Subscriptions is held from comparing those with the directory to committing the difference.
	Subscriptions Lock
}

// A KeyedLock is one lock for each string. The zero value is ready to use.
type KeyedLock struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed on unlock
}

// Lock waits for a key's lock, unless ctx ends first.
func (k *KeyedLock) Lock(ctx context.Context, key string) (unlock func(), _ error) {
	for {
		unlock, released := k.take(key)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// TryLock reports false if the key's lock is held.
func (k *KeyedLock) TryLock(key string) (unlock func(), ok bool) {
	unlock, _ = k.take(key)
	return unlock, unlock != nil
}

// IfFree runs fn with a key's lock, unless that is held.
func (k *KeyedLock) IfFree(key string, fn func()) {
	if unlock, ok := k.TryLock(key); ok {
		defer unlock()
		fn()
	}
}

// IsHeld reports whether anybody holds a key's lock.
func (k *KeyedLock) IsHeld(key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.held[key] != nil
}

// take returns unlock if it has taken the lock, and otherwise a channel to wait on.
func (k *KeyedLock) take(key string) (unlock func(), released <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if theirs := k.held[key]; theirs != nil {
		return nil, theirs
	}
	if k.held == nil {
		k.held = map[string]chan struct{}{}
	}
	ours := make(chan struct{})
	k.held[key] = ours
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.held, key)
		close(ours)
	}, nil
}

// A Lock is a mutex whose wait a context can end. The zero value is ready to use.
type Lock struct{ keyed KeyedLock }

// Lock waits for the lock, unless ctx ends first.
func (l *Lock) Lock(ctx context.Context) (unlock func(), _ error) { return l.keyed.Lock(ctx, "") }

// IfFree runs fn with the lock, unless that is held.
func (l *Lock) IfFree(fn func()) { l.keyed.IfFree("", fn) }
