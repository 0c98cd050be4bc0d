package bus

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/ports"
)

// A starved node may lose its connection between a command and its answer.
func TestAnAnswerOutlastsItsConnection(t *testing.T) {
	issue, address, logger := identitytest.NewIssuer(t), identitytest.Address(t), slog.New(slog.DiscardHandler)
	server, err := Listen(address, issue(identity.Scheduler, "sjc", "s"), logger)
	check(t, err)
	defer server.Close()
	answers := make(chan func(*nodepb.Reply), 1)
	handle := func(_ *nodepb.Command, reply func(*nodepb.Reply)) { answers <- reply }
	client, err := Connect([]ports.Address{address}, issue(identity.Node, "sjc", "n"), handle, logger)
	check(t, err)
	defer client.Close()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	conn := client.conns[address]
	go func() {
		answer := <-answers
		_ = conn.ForceReconnect()
		for ctx.Err() == nil && (conn.Stats().Reconnects == 0 || !conn.IsConnected()) {
			time.Sleep(10 * time.Millisecond)
		}
		answer(&nodepb.Reply{Detail: "late"})
	}()
	reply, err := server.Send(ctx, "n", &nodepb.Command{})
	for errors.Is(err, ErrNotConnected) {
		time.Sleep(10 * time.Millisecond)
		reply, err = server.Send(ctx, "n", &nodepb.Command{})
	}
	if reply.GetDetail() != "late" {
		t.Errorf("got %v, %v", reply, err)
	}
}
