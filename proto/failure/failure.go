// Package failure makes and reads the errors of a scheduler's calls. Callers act on an
// error's Reason, never on its RPC code.
package failure

import (
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
)

// A Reason says why a call has failed. failure.proto describes each.
type Reason = schedulerpb.Failure_Reason

// These are the reasons. Other is also that of a nil error.
const (
	Other       = schedulerpb.Failure_REASON_UNSPECIFIED
	NotLeader   = schedulerpb.Failure_REASON_NOT_LEADER
	Raced       = schedulerpb.Failure_REASON_RACED
	NotFound    = schedulerpb.Failure_REASON_NOT_FOUND
	Unavailable = schedulerpb.Failure_REASON_UNAVAILABLE
	Busy        = schedulerpb.Failure_REASON_BUSY
	Quota       = schedulerpb.Failure_REASON_QUOTA
	Conflict    = schedulerpb.Failure_REASON_CONFLICT
	Elsewhere   = schedulerpb.Failure_REASON_ELSEWHERE
	InDoubt     = schedulerpb.Failure_REASON_IN_DOUBT
	Fetching    = schedulerpb.Failure_REASON_FETCHING
	NoStep      = schedulerpb.Failure_REASON_NO_STEP
	Unsupported = schedulerpb.Failure_REASON_UNSUPPORTED
)

// codes has the RPC code that each reason travels under. These cannot change, because
// during an upgrade the other side may be of the first release, which knows only them.
var codes = []struct {
	reason Reason
	code   connect.Code
}{
	{NotLeader, connect.CodeAborted},
	{Raced, connect.CodeAborted},
	{NotFound, connect.CodeNotFound},
	{NoStep, connect.CodeNotFound},
	{Unavailable, connect.CodeUnavailable},
	{Fetching, connect.CodeUnavailable},
	{Busy, connect.CodeResourceExhausted},
	{Quota, connect.CodeFailedPrecondition},
	{Conflict, connect.CodeAlreadyExists},
	{Elsewhere, connect.CodeOutOfRange},
	{InDoubt, connect.CodeDataLoss},
	{Unsupported, connect.CodeUnavailable},
}

// New returns an error with a reason. The cause, which may be nil, is its message.
func New(reason Reason, cause error) error {
	err := connect.NewError(CodeOf(reason), cause)
	// This fails only for a message that cannot be marshalled.
	if detail, detailErr := connect.NewErrorDetail(&schedulerpb.Failure{Reason: reason}); detailErr == nil {
		err.AddDetail(detail)
	}
	return err
}

// Errorf is New with a formatted cause.
func Errorf(reason Reason, format string, args ...any) error {
	return New(reason, fmt.Errorf(format, args...))
}

// ReasonOf returns why a call has failed. An error without a Failure, such as one of the
// network's, is judged by its code.
func ReasonOf(err error) Reason {
	rpc, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return Other
	}
	for _, detail := range rpc.Details() {
		value, _ := detail.Value() // nil for a type that this release does not know
		if failure, ok := value.(*schedulerpb.Failure); ok {
			return failure.Reason
		}
	}
	return ReasonOfCode(rpc.Code())
}

// Message returns an error's text without its RPC code.
func Message(err error) string {
	if rpc, ok := errors.AsType[*connect.Error](err); ok {
		return rpc.Message()
	}
	return err.Error()
}

// CodeOf returns the code that a reason travels under.
func CodeOf(reason Reason) connect.Code {
	for _, entry := range codes {
		if entry.reason == reason {
			return entry.code
		}
	}
	return connect.CodeUnknown
}

// ReasonOfCode is for where only a code has travelled, as for each child of a fork.
func ReasonOfCode(code connect.Code) Reason {
	for _, entry := range codes {
		if entry.code == code {
			return entry.reason
		}
	}
	return Other
}
