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

// ErrRemoved is why a process stops that no other will talk to.
var ErrRemoved = errors.New("this member has been removed from its deployment")

// Keep renews the certificate of the process in dir, and keeps its seeds fresh. It returns
// nil when ctx ends, or ErrRemoved.
func Keep(ctx context.Context, dir string, place *joinpb.Place, creds *identity.Credentials, logger *slog.Logger) error {
	k := &keeper{dir: dir, place: proto.CloneOf(place), creds: creds, logger: logger}
	for retry := firstRetry; ; {
		if err := k.check(ctx); err != nil {
			return err
		}
		if time.Now().After(creds.RenewalDue()) {
			if err := k.renew(ctx); err == nil {
				retry = firstRetry
				logger.Info("renewed this member's certificate", "expires", creds.Expires())
			} else if retry = min(2*retry, checkEvery); ctx.Err() == nil {
				logger.Error("renewing this member's certificate", "expires", creds.Expires(), "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-creds.LockoutChanged():
		case <-time.After(max(retry, min(time.Until(creds.RenewalDue()), checkEvery))):
		}
	}
}

type keeper struct {
	dir    string
	place  *joinpb.Place
	creds  *identity.Credentials
	logger *slog.Logger
}

// others returns the seeds' addresses in any order, which spreads the members over them.
func (k *keeper) others() (addresses []string) {
	for _, seed := range k.place.Seeds {
		if seed.Name != k.creds.Name {
			addresses = append(addresses, seed.Address)
		}
	}
	rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	return addresses
}

// doors starts with a scheduler's own.
func (k *keeper) doors() []string {
	if k.creds.Role == identity.Scheduler {
		return append([]string{k.place.Address}, k.others()...)
	}
	return k.others()
}

func (k *keeper) check(ctx context.Context) error {
	doors := k.others()
	if k.creds.Role == identity.Scheduler {
		doors = append(doors, k.place.Address) // which would not have heard
	}
	req := &joinpb.CheckRequest{Certificate: k.creds.Certificate()}
	reply, err := knock(ctx, k.creds.TLS(identity.ID{Role: identity.Scheduler}), doors, nil, req, joinpb.DoorClient.Check)
	if connect.CodeOf(err) == connect.CodePermissionDenied || k.creds.IsLockedOut(k.creds.ID) {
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

// saveSeeds keeps what flags have put over the place out of the file.
func saveSeeds(dir string, seeds []*joinpb.Seed) error {
	place, err := ReadPlace(dir)
	if place == nil {
		return err
	}
	place.Seeds = seeds
	return writePlace(dir, place)
}

func (k *keeper) renew(ctx context.Context) error {
	return k.creds.Renew(func(r identity.Renewal) ([]byte, error) {
		req := &joinpb.RenewRequest{Certificate: r.Certificate, PublicKey: r.PublicKey, Signature: r.Signature}
		reply, err := knock(ctx, k.creds.RenewalTLS(), k.doors(), nil, req, joinpb.DoorClient.Renew)
		return reply.GetCertificate(), err
	})
}
