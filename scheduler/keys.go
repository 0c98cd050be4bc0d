package scheduler

import (
	"context"
	"fmt"
	"sync"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/keys"
	"skerry.dev/skerry/region/transport/portmux"
)

// keysTask returns the task that holds the deployment's keys for the region's nodes. The mux
// must not be serving yet.
func (s *scheduler) keysTask(mux *portmux.Mux) func(context.Context) {
	server := keys.Listen(mux, s.cfg.Credentials, s.directory, s.record.Get)
	return func(ctx context.Context) {
		var resealing sync.WaitGroup
		defer resealing.Wait()
		if s.voter != nil {
			resealing.Go(func() { s.voter.KeepSealed(ctx, s.cfg.Credentials) })
		}
		server.Run(ctx)
	}
}

// sealFor returns a command whose secrets only that node can open. It leaves the given one as it is.
func (l *leader) sealFor(node string, command *nodepb.Command) (*nodepb.Command, error) {
	if !keys.MayHaveSealed(command.GetPlace().GetEgressConfig()) && !keys.MayHaveSealed(command.GetApplyEgress().GetEgressConfig()) {
		return command, nil
	}
	report := l.fleet.Node(node).Report
	if report == nil {
		return nil, fmt.Errorf("node %s has not been heard from", node)
	}
	if len(report.SealKey) == 0 {
		return command, nil // it has yet to be upgraded, and so has the deployment's key
	}
	seal := func(sandboxID, tenant string, permit *networkpb.EgressConfig) *networkpb.EgressConfig {
		sealed, err := keys.SealForNode(l.cfg.Credentials, report.SealKey, tenant, permit)
		if err != nil {
			l.cfg.Logger.Warn("sealing a sandbox's secrets for its node", "sandbox", sandboxID, "error", err)
		}
		return sealed
	}
	command = proto.CloneOf(command)
	if place := command.GetPlace(); place != nil {
		place.EgressConfig = seal(place.SandboxId, place.Tenant, place.EgressConfig)
	} else if grant := command.GetApplyEgress(); grant != nil {
		grant.EgressConfig = seal(grant.SandboxId, l.record.Get(grant.SandboxId).GetTenant(), grant.EgressConfig)
	}
	return command, nil
}

func (s *scheduler) keyStatus() *schedulerpb.KeyStatus {
	status := &schedulerpb.KeyStatus{Version: s.cfg.Credentials.KeysVersion()}
	for _, node := range s.fleet.Nodes() {
		status.Nodes = append(status.Nodes, &schedulerpb.KeyStatus_Node{
			Name: node.Report.Node, Version: node.Report.KeysVersion, TooOld: len(node.Report.SealKey) == 0, Reachable: node.Reachable,
		})
	}
	return status
}
