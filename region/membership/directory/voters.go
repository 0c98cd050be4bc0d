package directory

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
)

// sparesAfter is how long the voters are tried alone. A spare may be silent, and waiting
// for it must not hold up finding the winner of an ordinary election.
const sparesAfter = 6 * time.Second

// compressMinBytes leaves all requests uncompressed but a CatchUp.
const compressMinBytes = 1 << 20

type voter struct {
	directorypb.FederationClient
	address string
}

// A roster lists whom to ask. The spares are all the schedulers that are not voters. They are
// tried too, because the voters may have changed while this process was away.
type roster struct{ voters, spares []*voter }

func (c *Cache) newRoster(d *directorypb.Directory) *roster {
	known := map[string]*voter{} // by address, so that the last leader is still recognised
	if old := c.roster.Load(); old != nil {
		for _, v := range slices.Concat(old.voters, old.spares) {
			known[v.address] = v
		}
	}
	all := slices.Concat(c.seeds, d.Voters)
	for _, region := range d.Regions {
		all = append(all, region.Schedulers...)
	}
	listed := map[string]bool{}
	add := func(list []*voter, address string) []*voter {
		if listed[address] {
			return list
		}
		listed[address] = true
		if v := known[address]; v != nil {
			return append(list, v)
		}
		client := directorypb.NewFederationClient(c.client, "https://"+address,
			connect.WithReadMaxBytes(MaxBytes), connect.WithSendGzip(), connect.WithCompressMinBytes(compressMinBytes))
		return append(list, &voter{client, address})
	}
	r := &roster{}
	for i, m := range all {
		isVoter := directorypb.Find(d.Voters, m.Name) != nil // by name, since a seed may have its new address
		standsIn := len(d.Voters) == 0 && i < len(c.seeds)
		if isVoter || standsIn {
			r.voters = add(r.voters, m.Address)
		}
	}
	for _, m := range all {
		r.spares = add(r.spares, m.Address)
	}
	return r
}

// askLeader tries voters in turn until one gives an answer, or ctx ends.
func (c *Cache) askLeader(ctx context.Context, call func(context.Context, directorypb.FederationClient) error) error {
	return c.askLeaderWithin(ctx, callTimeout, call)
}

// askLeaderWithin is askLeader, and gives each voter that long to answer.
func (c *Cache) askLeaderWithin(
	ctx context.Context, timeout time.Duration, call func(context.Context, directorypb.FederationClient) error,
) error {
	began := time.Now()
	for round := 0; ctx.Err() == nil; round++ {
		r := c.roster.Load()
		first := max(0, slices.Index(r.voters, c.leader.Load()))
		voters := slices.Concat(r.voters[first:], r.voters[:first])
		if len(r.spares) > 0 && time.Since(began) > sparesAfter {
			voters = append(voters, r.spares[round%len(r.spares)])
		}
		for _, v := range voters {
			callCtx, cancel := context.WithTimeout(ctx, timeout)
			err := call(callCtx, v)
			cancel()
			isRefusal := connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable
			if err == nil || isRefusal {
				c.leader.Store(v)
				return err
			}
		}
		pause(ctx, retryPause)
	}
	return ErrUnreachable
}
