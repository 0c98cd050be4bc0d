package history

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Egress serves what the sandbox in the path has tried to reach, and an allowlist that covers it.
func (h *Handlers) Egress(c echo.Context) error {
	_, log, err := calls.Sandbox(c, h.Router, calls.Ref(c), schedulerpb.SchedulerClient.GetEgressLog)
	if err != nil {
		return err
	}
	reply := api.EgressLog{Contacts: []api.Contact{}, Dropped: log.Dropped}
	allow := []string{}
	for _, contact := range log.Contacts {
		reply.Contacts = append(reply.Contacts, api.Contact{
			Protocol: contact.Protocol, Name: contact.Name, Address: contact.Address, Port: contact.Port,
			Allowed: contact.Allowed, Rule: contact.Rule, Problem: contact.Problem, Count: contact.Count,
			First: describe.Time(contact.FirstUnixMs), Last: describe.Time(contact.LastUnixMs),
		})
		if contact.CoveredBy != "" {
			allow = append(allow, contact.CoveredBy)
		}
	}
	slices.Sort(allow)
	reply.Suggested = api.Allowlist{AllowOut: slices.Compact(allow), DenyOut: []string{networkpb.Everything.String()}}
	return c.JSON(http.StatusOK, reply)
}
