package gossip

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/ports"
)

func TestReportsReachSchedulersOfTheSameDeployment(t *testing.T) {
	issue, seed := identitytest.NewIssuer(t), identitytest.Address(t)
	reports := make(chan *nodepb.Report, 1000)
	listen := func(creds *identity.Credentials, address ports.Address) *Member {
		m, err := Listen(Config{
			Credentials: creds, Address: address, Seeds: map[string]ports.Address{"s1": seed},
			OnReport: func(r *nodepb.Report) { reports <- r }, Logger: slog.New(slog.DiscardHandler),
		})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { m.Close() })
		return m
	}
	node := listen(issue(identity.Node, "sjc", "n1"), identitytest.Address(t))
	go node.Run(t.Context())
	listen(issue(identity.Scheduler, "sjc", "s1"), seed)

	for _, size := range []int{10, 10 * maxDatagram} {
		sent, arrived := &nodepb.Report{Node: strings.Repeat("n", size)}, false
		for i := 0; i < 400 && !arrived; i++ {
			node.Publish(sent)
			select {
			case got := <-reports:
				arrived = got.Node == sent.Node
			case <-time.After(100 * time.Millisecond):
			}
		}
		if !arrived {
			t.Errorf("a report of %d bytes did not arrive", size)
		}
	}

	stranger := listen(identitytest.NewIssuer(t)(identity.Node, "sjc", "n2"), identitytest.Address(t))
	if _, err := stranger.list.Join([]string{seed.String()}); err == nil {
		t.Error("a member with another key joined")
	}
}
