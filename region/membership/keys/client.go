package keys

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	// mintCallTimeout gives a reserved region's scheduler the time to ask another region's.
	mintCallTimeout = 3 * time.Second
	// mintTimeout bounds a sandbox's wait for a token.
	mintTimeout = 10 * time.Second
	watchRetry  = time.Second
	// handOverRetry is also how long a node keeps the original keys after they have been taken.
	// By then its sandboxes have egress configs whose secrets are sealed for the node itself.
	handOverRetry   = 10 * time.Second
	handOverTimeout = 15 * time.Second
)

// A Client is a node's side of the service.
type Client struct {
	creds      *identity.Credentials
	schedulers func() []string
	caller     *caller
	logger     *slog.Logger
}

// NewClient gives the node's credentials a sealing key and a Minter. schedulers returns the
// main addresses of the region's schedulers.
func NewClient(creds *identity.Credentials, schedulers func() []string, logger *slog.Logger) (*Client, error) {
	if err := creds.Keys.MakeNodeSealKey(); err != nil {
		return nil, fmt.Errorf("making this node's key for secrets: %w", err)
	}
	caller := newCaller(creds, identity.ID{Role: identity.Scheduler, Region: creds.Region})
	c := &Client{creds: creds, schedulers: schedulers, caller: caller, logger: logger}
	creds.SetMinter(c.mint)
	return c, nil
}

// addresses returns them in random order, which spreads the nodes over the schedulers.
func (c *Client) addresses() []string {
	all := slices.Clone(c.schedulers())
	rand.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// mint implements identity.Minter. The scheduler takes the claims from its own record.
func (c *Client) mint(ctx context.Context, name string, claims *keyringpb.Claims) (string, error) {
	if c.creds.Keys.SigningKey() != nil { // the original, which the schedulers may not have yet
		return sign(c.creds, claims, c.creds.Region)
	}
	ctx, cancel := context.WithTimeout(ctx, mintTimeout)
	defer cancel()
	req := &keyringpb.MintRequest{SandboxId: claims.SandboxId, Name: name}
	token, err := ask(ctx, c.caller, c.addresses(), mintCallTimeout, req, keyringpb.KeysClient.Mint)
	return token.GetJwt(), err
}

// Run follows the keyring, and gives up the original keys if the node has them, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	defer c.caller.http.CloseIdleConnections()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { c.handOver(ctx) })
	for ctx.Err() == nil {
		req := &keyringpb.WatchRequest{Version: c.creds.Keys.Version()}
		reply, err := ask(ctx, c.caller, c.addresses(), watchWait+mintCallTimeout, req, keyringpb.KeysClient.Watch)
		if err != nil {
			sleep(ctx, watchRetry) // the bus reports schedulers that cannot be reached
			continue
		}
		if err := c.creds.Keys.UseKeyring(reply.Keyring); err != nil {
			c.logger.Error("taking the region's new gossip keys", "error", err)
			sleep(ctx, watchRetry)
		}
	}
}

func (c *Client) handOver(ctx context.Context) {
	original := c.creds.Keys.OriginalKeys()
	if original == nil {
		return
	}
	for attempt := 0; ; attempt++ {
		_, err := ask(ctx, c.caller, c.addresses(), handOverTimeout, original, keyringpb.KeysClient.HandOver)
		if !sleep(ctx, handOverRetry) {
			return
		}
		if err == nil {
			err = c.creds.Keys.DropOriginalKeys()
		}
		if err == nil {
			c.logger.Info("this node has deleted the deployment's keys, which its schedulers have now; " +
				"replace them with `skerry credentials rotate`")
			return
		}
		if attempt == 1 { // at first, the schedulers may only be starting
			c.logger.Warn("this node keeps the deployment's keys until its schedulers have taken them", "error", err)
		}
	}
}

// sleep reports whether ctx lasted for d more.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
