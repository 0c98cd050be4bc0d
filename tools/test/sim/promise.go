package sim

import "fmt"

// A Promise is something that must hold whatever fails.
type Promise string

// The promises.
const (
	// OneCopyActs is checked by the nodes, at each moment at which a copy becomes able to act.
	OneCopyActs Promise = "at most one copy acts"
	// CreateIsOwn means that a new sandbox has an ID, a token and contents that are nobody
	// else's, and that an Idempotency-Key gives it again.
	CreateIsOwn Promise = "an acknowledged create is one sandbox of its own"
	// NameIsOne means that two sandboxes which creates of one name have given never live at the same time.
	NameIsOne Promise = "two creates of one name give one sandbox"
	// SavedIsKept means that every later read has the writes of an acknowledged pause or checkpoint.
	SavedIsKept Promise = "an acknowledged pause or checkpoint is kept"
	// ChangeIsKept means that a sandbox has the last acknowledged timeout, policy and pause, or
	// else those of a call that failed and may have taken effect.
	ChangeIsKept Promise = "an acknowledged change is not undone"
	// KilledStaysDead means that nothing answers for a sandbox that was killed or reported gone.
	KilledStaysDead Promise = "a killed sandbox never returns"
	// LiveIsFound means that only a kill, a timeout or the loss of all that was left ends a sandbox.
	LiveIsFound Promise = "a live sandbox is never reported gone"
	// RewindIsTold means that a read lacks a write only after a call has been told of a rewind.
	RewindIsTold Promise = "a sandbox that went back in time says so"
	// RestartLosesNothing means that an ordinary sandbox loses work only with its machine, and
	// a durable one none while there are only restarts and orderly reboots.
	RestartLosesNothing Promise = "restarts and orderly reboots lose nothing"
	// CallRunsOnce means that no write is made twice.
	CallRunsOnce Promise = "a call into a sandbox runs at most once"
	// NoWiderNetwork means that a fork or a clone has its source's policy.
	NoWiderNetwork Promise = "a copy has no wider a network than its source"
	// StaysInItsRegions is checked by the nodes, against skerry.regions.
	StaysInItsRegions Promise = "a sandbox and its data stay in their regions"
	// EventsArrive means that a webhook gets a sandbox's create, each acknowledged change of its timeout
	// or policy, and its end, and that it gets all the sandbox's events in order.
	EventsArrive Promise = "events arrive at least once, and in order"
	// NothingHangs means that every call is answered within hangLimit.
	NothingHangs Promise = "nothing hangs"
	// RefusalHasCause means that every refusal has a message, and none is an internal error.
	RefusalHasCause Promise = "every refusal names its cause"
	// Converges means that after the faults every sandbox runs and has its standby, and that
	// after the kills nothing is left on nodes, in stores or with the federation.
	Converges Promise = "after healing, all converges and nothing is left over"
)

// A Violation is a broken promise.
type Violation struct {
	Promise Promise
	// Sandbox is empty if it concerns none.
	Sandbox string
	Detail  string
	// History is what happened to the sandbox until then, with the faults around it.
	History string
}

func (v Violation) String() string { return fmt.Sprintf("broken: %s: %s", v.Promise, v.Detail) }
