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

// Retitle returns the title as it is afterwards. After an error, the change may yet be made.
func (c *Cache) Retitle(ctx context.Context, change *directorypb.OwnershipChange) (title *directorypb.Ownership, _ error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		title, err = voter.Retitle(ctx, change)
		return err
	})
	return title, err
}

// Titles returns those that exist, by their sandboxes' IDs.
func (c *Cache) Ownerships(ctx context.Context, ids []string) (map[string]*directorypb.Ownership, error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	titles := map[string]*directorypb.Ownership{}
	for chunk := range slices.Chunk(ids, maxAsked) {
		err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) error {
			reply, err := voter.GetTitles(ctx, &directorypb.GetOwnershipsRequest{Ids: chunk})
			maps.Copy(titles, reply.GetOwnerships())
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return titles, nil
}
