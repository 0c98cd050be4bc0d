package webhooks

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/google/uuid"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/term"
)

// A poster makes attempts. It signs them itself, so that no node learns a webhook's secret.
type poster struct {
	term  *term.Term
	nodes *nodes.Client
	keys  Keys
	count func(accepted bool)
}

// post tries once, through the node named if that can be used. It returns the node that it took. Its
// error is for the webhook's tenant.
func (p *poster) post(webhook *directorypb.Webhook, item eventpb.Item, preferred string) (node string, err error) {
	defer func() { p.count(err == nil) }()
	deliver, err := p.sign(webhook, item)
	if err != nil {
		return "", err
	}
	node, undelivered, err := p.send(p.term.Context(), deliver, preferred)
	switch {
	case err != nil:
		return "", errors.New(failure.Message(err))
	case undelivered != "":
		return "", errors.New(undelivered)
	}
	return node, nil
}

func (p *poster) sign(webhook *directorypb.Webhook, item eventpb.Item) (*nodepb.Deliver, error) {
	secret, err := p.keys.Unseal(networkpb.WebhookUse(webhook.Tenant, webhook.Id), webhook.Sealed)
	if err != nil {
		return nil, fmt.Errorf("its secret cannot be opened; if that lasts, give it a new signatureSecret: %w", err)
	}
	body, err := item.Payload()
	if err != nil {
		return nil, err
	}
	return &nodepb.Deliver{Tenant: webhook.Tenant, Url: webhook.Url, Body: body, Headers: map[string]string{
		"Content-Type":             "application/json",
		api.HeaderWebhookID:        webhook.Id,
		api.HeaderDeliveryID:       uuid.NewString(),
		api.HeaderSignatureVersion: "v1",
		api.HeaderSignature:        api.SignWebhook(secret, body),
	}}, nil
}

// send adds the tenant's ceiling to a command, and has a node carry it out.
func (p *poster) send(
	ctx context.Context, deliver *nodepb.Deliver, preferred string,
) (node, undelivered string, _ error) {
	tenant := p.term.Directory.Current().Tenants[deliver.Tenant]
	if tenant == nil {
		return "", "", term.ErrUnknownTenant(deliver.Tenant)
	}
	deliver.Ceiling = tenant.EgressCeiling
	node, err := p.chooseNode(preferred)
	if err != nil {
		return "", "", err
	}
	command := &nodepb.Command{Kind: &nodepb.Command_Deliver{Deliver: deliver}}
	reply, err := p.nodes.Send(ctx, node, command, nodepb.DeliverWait+nodes.SlowTimeout)
	switch {
	case err != nil:
		return "", "", nodes.ErrNoAnswer(node)
	case reply.Outcome != nodepb.Outcome_OUTCOME_DONE:
		return "", "", nodes.ErrFailed(node, reply)
	}
	return node, reply.Undelivered, nil
}

func (p *poster) chooseNode(preferred string) (string, error) {
	canDeliver := func(node placement.Node) bool {
		return node.Reachable && node.Report.GetDelivers() && !node.Report.GetStopping()
	}
	if canDeliver(p.nodes.Fleet.Node(preferred)) {
		return preferred, nil
	}
	able := slices.DeleteFunc(p.nodes.Fleet.Nodes(), func(node placement.Node) bool { return !canDeliver(node) })
	if len(able) == 0 {
		return "", failure.Errorf(failure.Unavailable, "region %s has no node that can deliver events now", p.term.Region)
	}
	return able[rand.IntN(len(able))].Report.Node, nil
}

// Check returns why a node would not connect to a URL for a tenant, or nothing if it would or may.
func (s *Service) Check(ctx context.Context, tenant, url string) (refusal string, err error) {
	_, refusal, err = s.poster.send(ctx, &nodepb.Deliver{Tenant: tenant, Url: url, OnlyCheck: true}, "")
	return refusal, err
}
