package guest

import (
	"net/http"
	"testing"
	"time"

	"connectrpc.com/connect"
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
	refresh := &guestpb.RefreshRequest{Seed: []byte("abc"), Now: now, WarmUp: true, Address: "10.0.0.2/30"}
	_, err := d.control.Refresh(d.ctx, refresh)
	d.check(err)
	d.kernel.mu.Lock()
	defer d.kernel.mu.Unlock()
	d.equal(d.kernel.calls, "[clock 2200 address 10.0.0.2/30 seed abc freeze false]")
}

func TestAFlushEndsStreamsAndLosesNothing(t *testing.T) {
	d := newDaemon(t)
	// Far more than a log keeps, so the command has to wait for its client.
	f := d.start(d.ctx, shell("seq 1000000; exit 3"))
	var output string
	for range 3 {
		f.until(func() bool { return len(f.stdout) > 100_000 })
		_, err := d.control.Flush(d.ctx, &guestpb.FlushRequest{})
		d.check(err)
		if f.wait().end != nil {
			break
		}
		d.wantCode(f.err, connect.CodeUnavailable)
		time.Sleep(100 * time.Millisecond)
		output += f.stdout
		f = d.connect(d.ctx, byPID(f.pid))
	}
	d.equal(output != "", true)
	d.equal(output+f.wait().stdout, d.run("seq 1000000").stdout)
	d.equal(f.end.GetExitCode(), 3)
}

func TestACopyDeliversOutputFromItsMark(t *testing.T) {
	d := newDaemon(t)
	f := d.start(d.ctx, shell("echo before; until [ -e go ]; do sleep 0.01; done; echo after; sleep 0.2"))
	f.until(func() bool { return f.stdout != "" })
	d.run("true") // by now the daemon has counted that as sent
	_, err := d.control.Mark(d.ctx, &guestpb.MarkRequest{Name: "m"})
	d.check(err)
	d.put("go", "")
	d.equal(f.wait().stdout, "before\nafter\n") // as a copy would send to its parent's client

	_, err = d.control.Refresh(d.ctx, &guestpb.RefreshRequest{Mark: "m"})
	d.check(err)
	d.equal(d.connect(d.ctx, byPID(f.pid)).wait().stdout, "after\n")
}
