package join

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	checkEvery = 30 * time.Second
	firstRetry = 250 * time.Millisecond
)

// ErrRemoved means that the other members refuse this process, so it has to stop.
var ErrRemoved = errors.New("this member has been removed from its deployment")

// Keep renews the certificate of the process in dir, and keeps its seeds fresh. It returns
// nil when ctx ends, or ErrRemoved.
func Keep(
	ctx context.Context, dir string, place *joinpb.Place, creds *identity.Credentials, logger *slog.Logger,
) error {
	k := &keeper{dir: dir, place: proto.CloneOf(place), creds: creds, logger: logger}
	retry := firstRetry
	for {
		if err := k.check(ctx); err != nil {
			return err
		}
		if time.Now().After(creds.RenewalDue()) {
			retry = k.tryRenewal(ctx, retry)
		}
		untilNext := min(time.Until(creds.RenewalDue()), checkEvery)
		select {
		case <-ctx.Done():
			return nil
		case <-creds.Lockout.Changed():
		case <-time.After(max(retry, untilNext)):
		}
	}
}

type keeper struct {
	dir    string
	place  *joinpb.Place
	creds  *identity.Credentials
	logger *slog.Logger
}

// tryRenewal returns the least time to wait before the next try, given the last such time.
func (k *keeper) tryRenewal(ctx context.Context, retry time.Duration) time.Duration {
	err := k.renew(ctx)
	if err == nil {
		k.logger.Info("renewed this member's certificate", "expires", k.creds.Expires())
		return firstRetry
	}
	if ctx.Err() == nil {
		k.logger.Error("renewing this member's certificate", "expires", k.creds.Expires(), "error", err)
	}
	return min(2*retry, checkEvery)
}

// others returns the seeds' addresses in random order, which spreads the members over them.
func (k *keeper) others() (addresses []string) {
	for _, seed := range k.place.Seeds {
		if seed.Name != k.creds.Name {
			addresses = append(addresses, seed.Address)
		}
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

// addresses returns whom to ask for a renewal. A scheduler asks itself first.
func (k *keeper) addresses() []string {
	if k.creds.Role == identity.Scheduler {
		return append([]string{k.place.Address}, k.others()...)
	}
	return k.others()
}

// check asks whether this process is still a member, and saves the seeds in the answer.
func (k *keeper) check(ctx context.Context) error {
	addresses := k.others()
	if k.creds.Role == identity.Scheduler {
		addresses = append(addresses, k.place.Address) // last, since a removed scheduler may not know it
	}
	req := &joinpb.CheckRequest{Certificate: k.creds.Certificate()}
	schedulers := k.creds.TLS(identity.ID{Role: identity.Scheduler})
	reply, err := askAny(ctx, schedulers, addresses, nil, req, joinpb.DoorClient.Check)
	if connect.CodeOf(err) == connect.CodePermissionDenied || k.creds.Lockout.Has(k.creds.ID) {
		return ErrRemoved
	}
	isSame := func(a, b *joinpb.Seed) bool { return proto.Equal(a, b) }
	if seeds := reply.GetSeeds(); len(seeds) > 0 && !slices.EqualFunc(seeds, k.place.Seeds, isSame) {
		k.place.Seeds = seeds
		if err := saveSeeds(k.dir, seeds); err != nil {
			k.logger.Warn("saving the schedulers' addresses", "error", err)
		}
	}
	return nil
}

// saveSeeds reads the place again, because the one in memory has the command's flags applied.
func saveSeeds(dir string, seeds []*joinpb.Seed) error {
	place, found, err := ReadPlace(dir)
	if !found {
		return err
	}
	place.Seeds = seeds
	return writePlace(dir, place)
}

func (k *keeper) renew(ctx context.Context) error {
	return k.creds.Renew(func(r identity.Renewal) ([]byte, error) {
		req := &joinpb.RenewRequest{Certificate: r.Certificate, PublicKey: r.PublicKey, Signature: r.Signature}
		reply, err := askAny(ctx, k.creds.RenewalTLS(), k.addresses(), nil, req, joinpb.DoorClient.Renew)
		return reply.GetCertificate(), err
	})
}
