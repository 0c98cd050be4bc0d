package guest

import (
	"net/http"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/proto/guestpb"
)

func TestIdentitySetsTheEnvironment(t *testing.T) {
	d := newDaemon(t)
	_, err := d.control.Prepare(d.ctx, &guestpb.PrepareRequest{})
	d.check(err)
	identify := func(id *guestpb.Identity) int {
		header, err := id.Header()
		d.check(err)
		return d.http("GET", "/health", "", guestpb.IdentityHeader+": "+header).status
	}
	for range 2 {
		d.equal(identify(&guestpb.Identity{
			SandboxId: "id", TemplateId: "base", Env: map[string]string{"A": "sandbox", "B": "sandbox"},
		}), http.StatusNoContent)
	}
	d.equal(identify(&guestpb.Identity{Env: map[string]string{"A=": ""}}), http.StatusInternalServerError)

	req := shell("echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID $A $B $USER")
	req.Process.Envs = map[string]string{"B": "command"}
	d.equal(d.start(d.ctx, req).wait().stdout, "true id base sandbox command user\n")
	d.equal(d.http("GET", "/health", "").status, http.StatusNoContent)
}

func TestRefreshStepsTheClockAndSeeds(t *testing.T) {
	d := newDaemon(t)
	now := timestamppb.New(time.Date(2200, 6, 1, 0, 0, 0, 0, time.UTC))
	_, err := d.control.Refresh(d.ctx, &guestpb.RefreshRequest{Seed: []byte("abc"), Now: now, WarmUp: true, Address: "10.0.0.2/30"})
	d.check(err)
	d.kernel.mu.Lock()
	defer d.kernel.mu.Unlock()
	d.equal(d.kernel.calls, "[clock 2200 address 10.0.0.2/30 seed abc]")
}
