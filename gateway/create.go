package gateway

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"connectrpc.com/connect"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

const (
	maxCreates    = 4096
	createTimeout = 2 * time.Minute

	// Default timeouts of the two generations of the API, in seconds.
	defaultTimeoutV1 = 15
	defaultTimeoutV2 = 300
)

func (g *gateway) create(c echo.Context) (err error) {
	tally := createTally{began: time.Now()}
	defer func() { g.measures.countCreate(c.Request().Context(), &tally, err) }()
	req, candidates, err := g.readCreate(c)
	if err != nil {
		return err
	}
	if candidates, err = g.nearVolumes(c, req, candidates); err != nil {
		return err
	}
	select {
	case g.creates <- struct{}{}:
		defer func() { <-g.creates }()
	default:
		tally.noRoom = true
		return api.Errorf(http.StatusTooManyRequests, "this gateway has %d creates in flight; try again", maxCreates)
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), createTimeout)
	defer cancel()

	var failures refusals
	if req.Idempotency != nil && len(candidates) > 1 {
		candidates = findRepeat(ctx, req, candidates, &failures)
	}
	region, reply, err := g.createInFirst(ctx, req, candidates, &failures)
	if err != nil {
		tally.noRoom = failures.busy
		return err
	}
	if err := c.Request().Context().Err(); err != nil {
		return err // nobody is left to give it to, so it is not confirmed
	}
	g.routes.remember(reply.Sandbox.Id, reply.Route)
	region.Confirm(reply.Sandbox.Id)

	auditOf(c).Target, auditOf(c).Created = req.TemplateId, []string{reply.Sandbox.Id}
	showPool(c, reply.FromPool)
	tally.nearest, tally.region, tally.reply = candidates[0], region, reply
	return g.respond(c, http.StatusCreated, region, reply.Sandbox)
}

// readCreate returns a checked request, and the regions to try, in order.
func (g *gateway) readCreate(c echo.Context) (*schedulerpb.CreateRequest, []*regionclient.Region, error) {
	var body api.NewSandbox
	if err := readJSON(c, &body); err != nil {
		return nil, nil, err
	}
	source, err := g.resolveTemplate(c, &body)
	if err := checkMCP(c.Request(), &body, err); err != nil {
		return nil, nil, err
	}
	if err := checkNewSandbox(&body, source.shape); err != nil {
		return nil, nil, err
	}
	fallback := int64(defaultTimeoutV1)
	if strings.HasPrefix(c.Path(), "/v2/") {
		fallback = defaultTimeoutV2
	}
	timeout, err := timeoutMs(body.Timeout, fallback, 1)
	if err != nil {
		return nil, nil, err
	}
	r := c.Request()
	req := &schedulerpb.CreateRequest{
		Tenant: tenantOf(c), TemplateId: body.TemplateID, TimeoutMs: timeout, Metadata: body.Metadata, Env: body.EnvVars,
		BypassPool: r.Header.Get(api.HeaderPool) == api.PoolBypass, FromSnapshot: source.home != nil, BuildId: source.buildID,
		KeyId: callerOf(c).keyID, DirectoryVersion: g.directory.Current().Version,
	}
	interval, err := api.CheckpointInterval(body.Metadata)
	req.CheckpointIntervalMs = interval.Milliseconds()
	if err != nil {
		return nil, nil, badRequest("%v", err)
	}
	if req.Network, err = g.readNetwork(req.Tenant, &body); err != nil {
		return nil, nil, err
	}
	if source.network != nil {
		req.Network = inheritNetwork(source.network, req.Network, &body, asksForInternet(r.Header, &body))
	}
	req.Env = body.EnvVars // readNetwork may have added one
	if req.Mounts, err = readMounts(body.VolumeMounts); err != nil {
		return nil, nil, err
	}
	if req.Lifecycle, err = readLifecycle(&body, timeout); err != nil {
		return nil, nil, err
	}
	if req.Idempotency, err = g.idempotency(r.Header.Get(api.HeaderIdempotencyKey), &body); err != nil {
		return nil, nil, err
	}
	from, err := g.locator.locate(r)
	if err != nil {
		return nil, nil, err
	}
	// A snapshot's list may name a region that has since been removed, or reserved.
	if err := g.checkRegionNames(req.Tenant, body.Metadata); err != nil && !source.limited {
		return nil, nil, err
	}
	allowed, err := g.allowedRegions(req.Tenant, body.Metadata)
	home := source.home
	if err != nil || home == nil {
		return req, geo.Rank(from, allowed), err
	}
	if !slices.Contains(allowed, home) {
		return nil, nil, badRequest("snapshot %s is in region %s, which %s, the tenant's list or a reservation leaves out", body.TemplateID, home.Name(), api.MetadataRegions)
	}
	return req, []*regionclient.Region{home}, nil
}

// A source is what a new sandbox is a copy of.
type source struct {
	shape   *directorypb.MachineSpec
	buildID string               // of a tenant's own template
	home    *regionclient.Region // of a snapshot
	limited bool                 // it passes on its regions
	network *networkpb.Network   // of a snapshot
}

// resolveTemplate gives the body a template's plain name, or a snapshot's ID and its
// limit on regions.
func (g *gateway) resolveTemplate(c echo.Context, body *api.NewSandbox) (source, error) {
	const stock = "the stock templates are " + api.TemplateBase + " and " + api.TemplateInterpreter
	if body.TemplateID == "" {
		return source{}, badRequest("templateID is required; %s", stock)
	}
	if t, tag, err := g.findTemplate(c, body.TemplateID); err == nil {
		b, err := t.ready(tag)
		body.TemplateID = t.Name
		if err != nil || t.isOperators() {
			return source{shape: b.GetSpec()}, err
		}
		return source{shape: b.Spec, buildID: b.Id}, nil
	}
	home, snapshot, err := g.findSnapshot(c, "template or snapshot", body.TemplateID)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == http.StatusNotFound {
		refusal.Message += "; " + stock
	}
	if err != nil {
		return source{}, err
	}
	body.TemplateID = snapshot.Id // a name may move on
	if snapshot.Regions != "" {
		if own, ok := body.Metadata[api.MetadataRegions]; ok && own != snapshot.Regions {
			return source{}, badRequest("a sandbox inherits %s from its snapshot, which has %q", api.MetadataRegions, snapshot.Regions)
		}
		if body.Metadata == nil {
			body.Metadata = map[string]string{}
		}
		body.Metadata[api.MetadataRegions] = snapshot.Regions
	}
	return source{shape: snapshot.Saved.GetSpec(), home: home, limited: snapshot.Regions != "", network: policyOf(snapshot)}, nil
}

func (g *gateway) idempotency(key string, body *api.NewSandbox) (*schedulerpb.Idempotency, error) {
	if key == "" {
		return nil, nil
	}
	if len(key) > maxIdempotencyKey || !utf8.ValidString(key) {
		return nil, badRequest("%s must be at most %d bytes of UTF-8", api.HeaderIdempotencyKey, maxIdempotencyKey)
	}
	// Keyed, since the digest is stored and envVars may hold guessable secrets.
	mac := hmac.New(sha256.New, g.cfg.Credentials.TokenKey)
	err := json.NewEncoder(mac).Encode(body)
	return &schedulerpb.Idempotency{Key: key, Digest: mac.Sum(nil)}, err
}

// createInFirst tries the healthy regions in order, and then the others: one
// that has just come back is better than a refusal.
func (g *gateway) createInFirst(ctx context.Context, req *schedulerpb.CreateRequest, ranked []*regionclient.Region, failures *refusals) (*regionclient.Region, *schedulerpb.CreateResponse, error) {
	var healthy, unhealthy []*regionclient.Region
	for _, region := range ranked {
		if region.Healthy() {
			healthy = append(healthy, region)
		} else {
			unhealthy = append(unhealthy, region)
		}
	}
	for i, region := range append(healthy, unhealthy...) {
		// Each region gets an ID of its own, so what a silent one makes later is nobody's.
		req.Id, req.LastResort = g.cfg.Credentials.NewID(region.Name()), i == len(ranked)-1 || i == len(healthy)-1
		patience := regionclient.Hasty
		if req.LastResort {
			patience = regionclient.Patient
		}
		reply, err := regionclient.Call(ctx, region, patience, req, schedulerpb.SchedulerClient.Create)
		switch code := connect.CodeOf(err); {
		case err == nil:
			return region, reply, g.checkClaims(ctx, region, req.Id, reply)
		case req.CheckpointIntervalMs != 0 && errors.As(err, new(regionclient.DownError)):
			go g.disown(req.Tenant, req.Id)
		case code == connect.CodeFailedPrecondition:
			return nil, nil, api.Errorf(http.StatusTooManyRequests, "%s", failure.Message(err))
		case code == connect.CodeAlreadyExists:
			return nil, nil, api.Errorf(http.StatusConflict, "%s", failure.Message(err))
		case errors.Is(ctx.Err(), context.Canceled):
			return nil, nil, ctx.Err()
		}
		failures.add(region, err)
	}
	return nil, nil, failures.asError()
}

// findRepeat asks every candidate that may be up for the request's key. If one
// has it, that is the only candidate left: the create there returns the first
// sandbox. Those that do not answer are dropped, having cost their time once.
func findRepeat(ctx context.Context, req *schedulerpb.CreateRequest, candidates []*regionclient.Region, failures *refusals) []*regionclient.Region {
	find := &schedulerpb.FindByKeyRequest{Tenant: req.Tenant, Key: req.Idempotency.Key}
	found, errs := askEach(ctx, candidates, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.Sandbox, error) {
		if region.Absent() {
			return nil, nil
		}
		return regionclient.Call(ctx, region, regionclient.Hasty, find, schedulerpb.SchedulerClient.FindByKey)
	})

	var holder, rest []*regionclient.Region
	for i, region := range candidates {
		switch {
		case found[i].GetConfirmed() || found[i] != nil && slices.Contains(region.Confirming(), found[i].Id):
			return candidates[i : i+1] // the one that a client was given
		case found[i] != nil && holder == nil:
			holder = candidates[i : i+1]
		case errors.As(errs[i], new(regionclient.DownError)):
			failures.add(region, errs[i])
		default:
			rest = append(rest, region)
		}
	}
	if holder != nil {
		return holder
	}
	return rest
}

// refusals are the reasons why regions did not take a sandbox.
type refusals struct {
	reasons []string
	busy    bool // some region will have room soon
}

func (f *refusals) add(region *regionclient.Region, err error) {
	f.reasons = append(f.reasons, fmt.Sprintf("%s: %s", region.Name(), failure.Message(err)))
	f.busy = f.busy || connect.CodeOf(err) == connect.CodeResourceExhausted
}

func (f *refusals) asError() *api.Error {
	if len(f.reasons) == 0 {
		return api.Errorf(http.StatusServiceUnavailable, "no region has joined this deployment yet")
	}
	status := http.StatusServiceUnavailable
	if f.busy {
		status = http.StatusTooManyRequests
	}
	return api.Errorf(status, "no region can take the sandbox now; try again. %s", strings.Join(f.reasons, "; "))
}
