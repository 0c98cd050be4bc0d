package bus

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/ports"
)

var quiet = slog.New(slog.DiscardHandler)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestANodeFindsItsServerWheneverItIsUp(t *testing.T) {
	issue, address := identitytest.NewIssuer(t), identitytest.Address(t)
	client, err := Connect([]ports.Address{address}, issue(identity.Node, "sjc", "n1"),
		func(command *nodepb.Command, reply func(*nodepb.Reply)) {
			reply(&nodepb.Reply{Detail: command.GetStop().GetSandboxId()})
		}, quiet)
	check(t, err)
	defer client.Close()

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	command := &nodepb.Command{Kind: &nodepb.Command_Stop{Stop: &nodepb.Stop{SandboxId: "echo"}}}
	for range 2 {
		server, err := Listen(address, issue(identity.Scheduler, "sjc", "s1"), quiet)
		check(t, err)
		reply, err := server.Send(ctx, "n1", command)
		for ; errors.Is(err, ErrNotConnected); reply, err = server.Send(ctx, "n1", command) {
			time.Sleep(10 * time.Millisecond)
		}
		if _, other := server.Send(ctx, "n2", command); reply.GetDetail() != "echo" || !errors.Is(other, ErrNotConnected) {
			t.Errorf("n1 gave %v, %v; n2 gave %v", reply, err, other)
		}
		if second, err := Listen(address, issue(identity.Scheduler, "sjc", "s2"), quiet); err == nil {
			second.Close()
			t.Error("a port in use went unnoticed")
		}
		server.Close()
	}
}

func TestANodeCanOnlyAnswerItsOwnCommands(t *testing.T) {
	issue, address := identitytest.NewIssuer(t), identitytest.Address(t)
	server, err := Listen(address, issue(identity.Scheduler, "sjc", "s1"), quiet)
	check(t, err)
	defer server.Close()
	denials := make(chan error, 8)
	connect := func(creds *identity.Credentials) (*nats.Conn, error) {
		return nats.Connect("tls://"+address.String(), nats.Secure(creds.TLS(identity.ID{})), nats.Timeout(time.Minute),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err }))
	}
	for _, outsider := range []*identity.Credentials{issue(identity.Gateway, "", "g"), issue(identity.Node, "fra", "n1")} {
		if conn, err := connect(outsider); err == nil {
			conn.Close()
			t.Errorf("%s was let in", outsider.ID)
		}
	}

	conn, err := connect(issue(identity.Node, "sjc", "n1"))
	check(t, err)
	defer conn.Close()
	for _, subject := range []string{nodepb.Subject("n2"), "_INBOX.x"} {
		_, err := conn.SubscribeSync(subject)
		check(t, errors.Join(err, conn.Publish(subject, nil)))
		for range 2 {
			select {
			case err := <-denials:
				if !strings.Contains(err.Error(), subject) {
					t.Error(err)
				}
			case <-time.After(30 * time.Second):
				t.Fatalf("a node may use %s", subject)
			}
		}
	}
}

func TestANodeThatIsLockedOutGetsNoMoreCommands(t *testing.T) {
	issue, address := identitytest.NewIssuer(t), identitytest.Address(t)
	creds := issue(identity.Scheduler, "sjc", "s1")
	server, err := Listen(address, creds, quiet)
	check(t, err)
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	await := func(node string, want error) {
		t.Helper()
		for err := errors.ErrUnsupported; !errors.Is(err, want); time.Sleep(10 * time.Millisecond) {
			check(t, ctx.Err())
			brief, cancel := context.WithTimeout(ctx, time.Second) // one may be under way as it is cut
			_, err = server.Send(brief, node, &nodepb.Command{})
			cancel()
		}
	}
	for _, name := range []string{"stays", "goes"} {
		client, err := Connect([]ports.Address{address}, issue(identity.Node, "sjc", name),
			func(_ *nodepb.Command, reply func(*nodepb.Reply)) { reply(&nodepb.Reply{}) }, quiet)
		check(t, err)
		defer client.Close()
		await(name, nil)
	}
	creds.Lockout.Set([]string{directorypb.MemberKey("node", "sjc", "goes")})
	await("goes", ErrNotConnected)
	time.Sleep(3 * reconnectWait)
	if _, err := server.Send(ctx, "goes", &nodepb.Command{}); !errors.Is(err, ErrNotConnected) {
		t.Errorf("it has come back: %v", err)
	}
	await("stays", nil)
}
