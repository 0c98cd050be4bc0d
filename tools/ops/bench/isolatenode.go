package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

const benchTenant = "bench"

// An isolateNode starts isolates in this process, with the code and the workers that a node's agent uses.
type isolateNode struct {
	host    *isolate.Host
	workers *workers.Pool
}

func openIsolateNode(machines *instance.Host) (isolateNode, error) {
	dir, err := machines.IsolatesDir()
	if err != nil {
		return isolateNode{}, err
	}
	pool := workers.New(workers.Config{
		Machines: workers.Starter[*instance.Worker](machines.StartWorker),
		Logger:   slog.Default(),
	})
	host := isolate.NewHost(isolate.Config{
		Dir:     dir,
		Images:  machines.Kept(),
		Workers: pool,
		Egress:  func(dir string) isolate.Egress { return machines.AddresslessEgress(dir) },
		Logger:  slog.Default(),
	})
	return isolateNode{host: host, workers: pool}, nil
}

func (n isolateNode) close() {
	n.workers.Close()
	n.host.Close()
}

// sample times a new isolate up to the end of its first cell, and then destroys it.
func (n isolateNode) sample(ctx context.Context, taken samples, name, template, tenant string) error {
	place := &nodepb.Place{
		SandboxId:    ids.Random(),
		Epoch:        1,
		Tenant:       tenant,
		TemplateId:   template,
		Built:        &nodepb.Built{Template: directorypb.IsolateTemplate(template)},
		EgressConfig: &networkpb.EgressConfig{Network: &networkpb.Network{}, Digest: 1},
	}
	var in *isolate.Instance
	err := taken.time(name, func() (err error) {
		if in, err = n.host.New(place); err != nil {
			return err
		}
		// A node does these two before it acknowledges a create.
		if err := in.Claim(place, 1); err != nil {
			return err
		}
		subject := inject.Subject{SandboxID: place.SandboxId, Tenant: tenant, TemplateID: template}
		if err := in.Egress().Apply(subject, place.EgressConfig); err != nil {
			return err
		}
		return runTrivialCellOn(ctx, in.Guest())
	})
	if in != nil {
		in.Destroy()
	}
	return err
}

func runTrivialCellOn(ctx context.Context, guest http.RoundTripper) error {
	cell := strings.NewReader(`{"code": "1 + 1"}`)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://guest/execute", cell)
	if err != nil {
		return err
	}
	resp, err := guest.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines, err := io.ReadAll(resp.Body)
	if err == nil && !bytes.Contains(lines, []byte(`"text":"2"`)) {
		return fmt.Errorf("1 + 1 gave %s", lines)
	}
	return err
}
