package directory

import (
	"context"

	"skerry.dev/skerry/proto/directorypb"
)

// FindName reads a name record, for a gateway.
func (c *Cache) FindName(
	ctx context.Context, req *directorypb.FindNameRequest,
) (*directorypb.FindNameResponse, error) {
	return ask(ctx, c, req, directorypb.FederationClient.FindName)
}

// SetName asks for a compare-and-swap of a name record, and returns the ID that it has afterwards.
// After an error, the change may still be made.
func (c *Cache) SetName(ctx context.Context, req *directorypb.SetNameRequest) (id string, _ error) {
	reply, err := ask(ctx, c, req, directorypb.FederationClient.SetName)
	return reply.GetId(), err
}

// ListNames returns name records of sandboxes that were born in the caller's region.
func (c *Cache) ListNames(ctx context.Context) (*directorypb.NameRecords, error) {
	return ask(ctx, c, &directorypb.ListNamesRequest{}, directorypb.FederationClient.ListNames)
}

// DropNames deletes name records whose sandboxes have ended.
func (c *Cache) DropNames(ctx context.Context, ended *directorypb.NameRecords) error {
	_, err := ask(ctx, c, ended, directorypb.FederationClient.DropNames)
	return err
}

// ask makes a call at the federation's leader, and waits through an election.
func ask[Req, Reply any](
	ctx context.Context, c *Cache, req *Req,
	method func(directorypb.FederationClient, context.Context, *Req) (*Reply, error),
) (reply *Reply, _ error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		reply, err = method(voter, ctx, req)
		return err
	})
	return reply, err
}
