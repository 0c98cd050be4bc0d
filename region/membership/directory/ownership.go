package directory

import (
	"context"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
)

// maxAsked bounds the IDs in one request.
const maxAsked = 4096

// Renew asks for the caller's region's lease, and returns its generation. It asks all
// voters at once, since a lease is too short to wait for one that is silent.
func (c *Cache) Renew(ctx context.Context) (generation uint64, _ error) {
	voters := c.roster.Load().voters
	replies := make(chan *directorypb.RenewResponse, len(voters))
	for _, voter := range voters {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, callTimeout+WatchWait)
			defer cancel()
			reply, err := voter.Renew(ctx, &directorypb.RenewRequest{})
			if err == nil {
				c.leader.Store(voter)
			}
			replies <- reply
		}()
	}
	for range voters {
		if reply := <-replies; reply != nil {
			return reply.Generation, nil
		}
	}
	return 0, ErrUnreachable
}

// ChangeOwnership asks for a compare-and-swap of an ownership record, and returns the record as it
// is afterwards. After an error, the change may still be made.
func (c *Cache) ChangeOwnership(
	ctx context.Context, change *directorypb.OwnershipChange,
) (record *directorypb.Ownership, _ error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		record, err = voter.Retitle(ctx, change)
		return err
	})
	return record, err
}

// Ownerships returns the ownership records of the sandboxes that have one, by ID.
func (c *Cache) Ownerships(ctx context.Context, ids []string) (map[string]*directorypb.Ownership, error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	records := map[string]*directorypb.Ownership{}
	for chunk := range slices.Chunk(ids, maxAsked) {
		err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) error {
			reply, err := voter.GetTitles(ctx, &directorypb.GetOwnershipsRequest{Ids: chunk})
			maps.Copy(records, reply.GetOwnerships())
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return records, nil
}
