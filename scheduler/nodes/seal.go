package nodes

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/keys"
)

// sealFor returns a command whose secrets only that node can open. It leaves the given one as it is.
func (c *Client) sealFor(node string, command *nodepb.Command) (*nodepb.Command, error) {
	config := cmp.Or(command.GetPlace().GetEgressConfig(), command.GetApplyEgress().GetEgressConfig())
	if !keys.MayHaveSealed(config) {
		return command, nil
	}
	report := c.Fleet.Node(node).Report
	if report == nil {
		return nil, fmt.Errorf("node %s has not been heard from", node)
	}
	if len(report.SealKey) == 0 {
		return command, nil // it has yet to be upgraded, and so has the deployment's key
	}
	seal := func(sandboxID, tenant string) *networkpb.EgressConfig {
		sealed, err := keys.SealForNode(c.creds, report.SealKey, tenant, config)
		if err != nil {
			c.term.Logger.Warn("sealing a sandbox's secrets for its node", "sandbox", sandboxID, "error", err)
		}
		return sealed
	}
	command = proto.CloneOf(command)
	if place := command.GetPlace(); place != nil {
		place.EgressConfig = seal(place.SandboxId, place.Tenant)
	}
	if apply := command.GetApplyEgress(); apply != nil {
		apply.EgressConfig = seal(apply.SandboxId, c.term.Record.Get(apply.SandboxId).GetTenant())
	}
	return command, nil
}
