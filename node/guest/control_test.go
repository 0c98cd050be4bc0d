package guest

import (
	"net/http"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/proto/guestpb"
)

func TestInitSetsTheEnvironment(t *testing.T) {
	d := newDaemon(t)
	_, err := d.control.Prepare(d.ctx, &guestpb.PrepareRequest{})
	d.check(err)
	for range 2 {
		_, err = d.control.Init(d.ctx, &guestpb.InitRequest{
			SandboxId: "id", TemplateId: "base", Env: map[string]string{"A": "sandbox", "B": "sandbox"},
		})
		d.check(err)
	}
	_, err = d.control.Init(d.ctx, &guestpb.InitRequest{Env: map[string]string{"A=": ""}})
	d.wantCode(err, connect.CodeInvalidArgument)

	req := shell("echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID $A $B $USER")
	req.Process.Envs = map[string]string{"B": "command"}
	d.equal(d.start(d.ctx, req).wait().stdout, "true id base sandbox command user\n")
	d.equal(d.http("GET", "/health", "").status, http.StatusNoContent)
}

func TestRefreshStepsTheClockAndSeeds(t *testing.T) {
	d := newDaemon(t)
	now := timestamppb.New(time.Date(2200, 6, 1, 0, 0, 0, 0, time.UTC))
	_, err := d.control.Refresh(d.ctx, &guestpb.RefreshRequest{Seed: []byte("abc"), Now: now, WarmUp: true})
	d.check(err)
	d.kernel.mu.Lock()
	defer d.kernel.mu.Unlock()
	d.equal(d.kernel.calls, "[clock 2200 seed abc]")
}
