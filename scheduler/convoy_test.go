package scheduler

import (
	"bufio"
	"bytes"
	"net/http"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/proto/convoypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/convoy"
	"skerry.dev/skerry/region/membership/identity"
)

// sendConvoy returns the status of its one call, or else its own.
func (r *region) sendConvoy(from *identity.Credentials, procedure string) int {
	var body bytes.Buffer
	_, err := protodelim.MarshalTo(&body, &convoypb.Call{Path: procedure, Header: [][]byte{[]byte("Content-Type"), []byte("application/proto")}})
	r.check(err)
	req, err := http.NewRequestWithContext(r.Context(), http.MethodPost, "https://"+r.members[r.leader(0)].Address+convoy.Path, &body)
	r.check(err)
	transport := from.Transport(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(req)
	r.check(err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.StatusCode
	}
	answer := &convoypb.Answer{}
	r.check(protodelim.UnmarshalFrom(bufio.NewReader(response.Body), answer))
	return int(answer.Status)
}

func TestAConvoyGivesItsCallerNoMoreRights(t *testing.T) {
	r := newRegion(t)
	gateway, peer := r.issue(identity.Gateway, "", "g"), r.issue(identity.Scheduler, "fra", "s")
	for _, c := range []struct {
		from      *identity.Credentials
		procedure string
		want      int
	}{
		{gateway, schedulerpb.SchedulerStatusProcedure, http.StatusOK},
		{gateway, schedulerpb.SchedulerReviewProcedure, http.StatusForbidden},
		{gateway, convoy.Path, http.StatusNotFound},
		{peer, schedulerpb.SchedulerStatusProcedure, http.StatusForbidden},
	} {
		if got := r.sendConvoy(c.from, c.procedure); got != c.want {
			t.Errorf("%s from %s gave %d, not %d", c.procedure, c.from.Name, got, c.want)
		}
	}
}
