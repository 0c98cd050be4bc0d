package failure

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
)

// overTheWire returns what a caller gets from a handler that fails with err.
func overTheWire(t *testing.T, err error) error {
	type ref = schedulerpb.Ref
	const procedure = schedulerpb.SchedulerGetProcedure
	fail := func(context.Context, *ref) (*ref, error) { return nil, err }
	server := httptest.NewServer(connect.NewUnaryHandlerSimple(procedure, fail))
	defer server.Close()
	client := connect.NewClient[ref, ref](server.Client(), server.URL+procedure)
	_, got := client.CallUnary(t.Context(), connect.NewRequest(&ref{}))
	return got
}

func TestEveryReasonReachesTheCallerUnderItsReleasedCode(t *testing.T) {
	released := map[Reason]string{
		Other: "unknown", NotLeader: "aborted", Raced: "aborted", NotFound: "not_found", Unavailable: "unavailable",
		Busy: "resource_exhausted", Quota: "failed_precondition", Conflict: "already_exists",
		Elsewhere: "out_of_range", InDoubt: "data_loss", Fetching: "unavailable", NoStep: "not_found",
		Unsupported: "unavailable",
	}
	for number := range schedulerpb.Failure_Reason_name {
		reason := Reason(number)
		err := overTheWire(t, Errorf(reason, "because %d", 7))
		if ReasonOf(err) != reason || Message(err) != "because 7" || connect.CodeOf(err).String() != released[reason] {
			t.Errorf("%v arrived as %v: %v", reason, ReasonOf(err), err)
		}
	}
}

func TestAnErrorWithoutADetailIsJudgedByItsCode(t *testing.T) {
	for want, err := range map[Reason]error{
		Quota:     overTheWire(t, connect.NewError(connect.CodeFailedPrecondition, nil)),
		NotLeader: overTheWire(t, connect.NewError(connect.CodeAborted, nil)),
		Other:     errors.New("no RPC's"),
	} {
		if got := ReasonOf(err); got != want {
			t.Errorf("%v has the reason %v, and should have %v", err, got, want)
		}
	}
}
