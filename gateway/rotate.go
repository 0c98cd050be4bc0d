package gateway

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
)

// A rotation takes three steps, so that no member is shown a key before it accepts it. Any step
// may be the last: the next rotation then retires what this one has left.

const (
	// stepTimeout is how long a step waits for members that answer, and do not have it.
	stepTimeout = 10 * time.Second
	// stepGrace is for other gateways, which follow the directory and cannot be asked.
	stepGrace = 500 * time.Millisecond
	stepPoll  = 100 * time.Millisecond
)

func (g *gateway) rotate(c echo.Context) error {
	var body api.NewRotation
	if err := readJSON(c, &body); err != nil {
		return err
	}
	ctx := c.Request().Context()
	transport := g.connector(identity.ID{Role: identity.Scheduler})
	defer transport.CloseIdleConnections()
	census := keyCensus{g.directory.Current, &http.Client{Transport: transport}}
	// An old scheduler would halt at the change, and an old node would drop out of gossip.
	if tooOld := census.take(ctx, 0).tooOld; len(tooOld) > 0 {
		return api.Errorf(http.StatusConflict, "%s cannot take new keys; upgrade or remove them first", strings.Join(tooOld, ", "))
	}
	d := g.directory.Current()
	for _, removal := range d.Removals {
		if d.IsLeaving(removal) { // it may still get the federation's log
			return api.Errorf(http.StatusConflict, "%s has not left its Raft groups yet, and would learn the new keys; wait, or remove it with --force",
				cmp.Or(removal.Name, removal.Region))
		}
	}
	if err := g.depositFromVault(c); err != nil {
		return err
	}

	result := api.Rotation{Generation: g.directory.Current().Keyring.Newest().Number + 1}
	for _, step := range []keyringpb.Rotation_Step{
		keyringpb.Rotation_STEP_ANNOUNCE, keyringpb.Rotation_STEP_USE, keyringpb.Rotation_STEP_RETIRE,
	} {
		rotation := &keyringpb.Rotation{
			Step: step, Generation: &keyringpb.Generation{Number: result.Generation}, NowUnixMs: time.Now().UnixMilli(), Revoke: body.RevokeTokens,
		}
		if err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_Rotate{Rotate: rotation}}); err != nil {
			return err
		}
		result.Behind = census.await(ctx, g.cfg.Credentials.KeysVersion())
	}
	result.SecretsLeft = g.awaitResealed(ctx)
	return c.JSON(http.StatusOK, result)
}

// depositFromVault does nothing where credentials are issued by hand.
func (g *gateway) depositFromVault(c echo.Context) error {
	registry, err := g.registry(c)
	if err != nil || registry.Format == 0 {
		return err
	}
	vault, err := join.OpenVault(registry, c.Request().Header.Get(api.HeaderAPIKey))
	if err != nil {
		return err
	}
	return g.depositKeys(c, vault)
}

// awaitResealed returns how many secrets are still sealed for an earlier key.
func (g *gateway) awaitResealed(ctx context.Context) int {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for {
		d, left := g.directory.Current(), 0
		for _, secret := range d.Secrets {
			if !g.cfg.Credentials.IsSealedForCurrentKey(secret.Sealed) {
				left++
			}
		}
		if left == 0 || g.directory.Await(ctx, d.Version+1) != nil {
			return left
		}
	}
}

// A keyCensus asks every scheduler which keys it and its nodes have.
type keyCensus struct {
	directory func() *directorypb.Directory
	client    *http.Client
}

// A keyCount names the members that lack a version of the keyring, by why.
type keyCount struct{ tooOld, slow, silent []string }

// await returns those that still lack a version. It waits only for those that answer.
func (k keyCensus) await(ctx context.Context, version uint64) []string {
	for began := time.Now(); ; time.Sleep(stepPoll) {
		count, waited := k.take(ctx, version), time.Since(began)
		if len(count.slow) == 0 && waited > stepGrace || waited > stepTimeout || ctx.Err() != nil {
			return append([]string{}, slices.Sorted(slices.Values(slices.Concat(count.slow, count.silent)))...)
		}
	}
}

func (k keyCensus) take(ctx context.Context, version uint64) (count keyCount) {
	ctx, cancel := context.WithTimeout(ctx, fitnessTimeout)
	defer cancel()
	var mu sync.Mutex
	var calls sync.WaitGroup
	nodes := map[string]*schedulerpb.KeyStatus_Node{} // the best that any scheduler has heard
	d := k.directory()
	for _, region := range d.Regions {
		for _, member := range region.Schedulers {
			if d.Removed(string(identity.Scheduler), region.Name, member.Name) {
				continue
			}
			calls.Go(func() {
				scheduler := schedulerpb.NewFitnessClient(k.client, "https://"+member.Address)
				reply, err := scheduler.GetFitness(ctx, &schedulerpb.ReadinessRequest{WithKeys: true})
				mu.Lock()
				defer mu.Unlock()
				status, answers := reply.GetKeys(), err == nil
				count.add(member.Name, answers && status == nil, answers, answers && status.GetVersion() >= version)
				for _, node := range status.GetNodes() {
					isRemoved := d.Removed(string(identity.Node), region.Name, node.Name)
					if known := nodes[node.Name]; !isRemoved && (!known.GetReachable() || node.Reachable && node.Version > known.Version) {
						nodes[node.Name] = node
					}
				}
			})
		}
	}
	calls.Wait()
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		count.add(name, node.TooOld, node.Reachable, node.Version >= version)
	}
	return count
}

func (c *keyCount) add(name string, isTooOld, answers, hasKeys bool) {
	switch {
	case isTooOld:
		c.tooOld = append(c.tooOld, name)
	case hasKeys:
	case answers:
		c.slow = append(c.slow, name)
	default:
		c.silent = append(c.silent, name)
	}
}
