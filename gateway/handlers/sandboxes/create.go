package sandboxes

import (
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/netpolicy"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Limits on a create. docs/api.md lists them.
const (
	maxMetadataKeys   = 128
	maxMetadataBytes  = 16 << 10
	maxEnvKeys        = 1024
	maxEnvBytes       = 100 << 10
	maxIdempotencyKey = 255
)

// create reads the request and writes the reply. What happens between is in the router's create.go.
func (h *Handlers) create(c echo.Context) error {
	ctx := c.Request().Context()
	began := time.Now()
	req, candidates, err := h.readCreate(c)
	if err != nil {
		h.Metrics.countFailure(ctx, err)
		return err
	}
	if _, isNamed := req.Metadata[api.MetadataName]; isNamed {
		return h.createNamed(c, req, candidates, began)
	}
	made, err := h.Router.Create(ctx, req, candidates)
	if err != nil {
		h.Metrics.countFailure(ctx, err)
		return err
	}
	return h.respondCreated(c, req, made, began)
}

func (h *Handlers) respondCreated(
	c echo.Context, req *schedulerpb.CreateRequest, made router.Created, began time.Time,
) error {
	defer h.Metrics.countCreated(c.Request().Context(), made, began)
	auth.AuditOf(c).Target = req.TemplateId
	auth.AuditOf(c).Created = []string{made.Reply.Sandbox.Id}
	showPool(c, made.Reply.FromPool)
	return h.respond(c, http.StatusCreated, made.Region, made.Reply.Sandbox)
}

// readCreate returns a checked request, and the regions to try, in order.
func (h *Handlers) readCreate(c echo.Context) (*schedulerpb.CreateRequest, []*router.Region, error) {
	var body api.NewSandbox
	if err := httpx.ReadJSON(c, &body); err != nil {
		return nil, nil, err
	}
	return h.checkCreate(c, body)
}

func (h *Handlers) checkCreate(
	c echo.Context, body api.NewSandbox,
) (*schedulerpb.CreateRequest, []*router.Region, error) {
	from, findErr := h.resolveSource(c, &body)
	if err := checkMCP(c.Request(), &body, findErr); err != nil {
		return nil, nil, err
	}
	if err := checkNewSandbox(&body); err != nil {
		return nil, nil, err
	}
	if name, isNamed := body.Metadata[api.MetadataName]; isNamed {
		if err := h.Names.Check(name); err != nil {
			return nil, nil, err
		}
	}
	spec, err := readSize(&body, from)
	if err != nil {
		return nil, nil, err
	}
	req, err := h.readOptions(c, &body, from)
	if err != nil {
		return nil, nil, err
	}
	if spec.IsIsolate() {
		if err := checkIsolate(&body); err != nil {
			return nil, nil, err
		}
	}
	req.Gpus, err = readGPUs(req, spec, h.Catalog.Directory().Settings.Tenants[req.Tenant])
	if err != nil {
		return nil, nil, err
	}
	candidates, err := h.candidates(c, req, from)
	if err != nil {
		return nil, nil, err
	}
	candidates, err = h.nearVolumes(c, req, candidates)
	if err != nil {
		return nil, nil, err
	}
	// This comes last, so that a create that is refused pulls nothing.
	if from.image != "" {
		build, err := h.Images.Await(c.Request().Context(), req.Tenant, from.image, spec, candidates)
		if err != nil {
			return nil, nil, err
		}
		from.spec = build.Spec
		req.BuildId = build.Id
		req.DirectoryVersion = h.Catalog.Directory().VersionFor(req.Tenant, req.TemplateId)
	}
	isResized := spec.GetCpus() != from.spec.GetCpus() || spec.GetMemoryMb() != from.spec.GetMemoryMb()
	// The sandbox that has the name may have another size than its template.
	if isResized || body.Metadata[api.MetadataName] != "" && namesSize(&body) {
		req.Cpus = spec.Cpus
		req.MemoryMb = spec.MemoryMb
	}
	return req, candidates, nil
}

func (h *Handlers) readOptions(c echo.Context, body *api.NewSandbox, from source) (*schedulerpb.CreateRequest, error) {
	header := c.Request().Header
	fallback := int64(defaultTimeoutV1)
	if isV2(c) {
		fallback = defaultTimeoutV2
	}
	timeout, err := timeoutMs(body.Timeout, fallback, 1)
	if err != nil {
		return nil, err
	}
	interval, err := api.CheckpointInterval(body.Metadata)
	if err != nil {
		return nil, httpx.BadRequest("%v", err)
	}
	req := &schedulerpb.CreateRequest{
		Tenant:               auth.TenantOf(c),
		KeyId:                auth.CallerOf(c).KeyID,
		TemplateId:           body.TemplateID,
		BuildId:              from.buildID,
		FromSnapshot:         from.home != nil,
		TimeoutMs:            timeout,
		Metadata:             body.Metadata,
		CheckpointIntervalMs: interval.Milliseconds(),
		BypassPool:           header.Get(api.HeaderPool) == api.PoolBypass,
		DirectoryVersion:     h.Catalog.Directory().VersionFor(auth.TenantOf(c), body.TemplateID),
	}
	req.Network, err = h.Network.ReadNetwork(req.Tenant, body)
	if err != nil {
		return nil, err
	}
	if from.network != nil {
		req.Network = netpolicy.Inherit(from.network, req.Network, header, body)
	}
	req.Env = body.EnvVars // only now, since ReadNetwork may have added one
	req.Mounts, err = readMounts(body.VolumeMounts)
	if err != nil {
		return nil, err
	}
	req.Lifecycle, err = readLifecycle(body, timeout)
	if err != nil {
		return nil, err
	}
	if key := header.Get(api.HeaderIdempotencyKey); key != "" {
		req.Idempotency, err = h.idempotency(key, body)
	}
	return req, err
}

// candidates returns the regions that may have a new sandbox, nearest first. A snapshot's clone
// can be only in the snapshot's.
func (h *Handlers) candidates(c echo.Context, req *schedulerpb.CreateRequest, from source) ([]*router.Region, error) {
	position, err := h.Locator.Locate(c.Request())
	if err != nil {
		return nil, err
	}
	// A snapshot's list may name a region that has since been removed, or reserved.
	if !from.limitsRegions {
		if err := h.Router.CheckRegionNames(req.Tenant, req.Metadata); err != nil {
			return nil, err
		}
	}
	ranked, err := h.Router.Candidates(req.Tenant, req.Metadata, position)
	if err != nil || from.home == nil {
		return ranked, err
	}
	if !slices.Contains(ranked, from.home) {
		return nil, httpx.BadRequest("snapshot %s is in region %s, which %s, the tenant's list or a reservation leaves out",
			req.TemplateId, from.home.Name(), api.MetadataRegions)
	}
	return []*router.Region{from.home}, nil
}

func (h *Handlers) idempotency(key string, body *api.NewSandbox) (*schedulerpb.Idempotency, error) {
	if len(key) > maxIdempotencyKey || !utf8.ValidString(key) {
		return nil, httpx.BadRequest("%s must be at most %d bytes of UTF-8", api.HeaderIdempotencyKey, maxIdempotencyKey)
	}
	digest, err := h.digest(body)
	return &schedulerpb.Idempotency{Key: key, Digest: digest}, err
}

// checkMCP takes the error of looking for a create's template, and returns it unless the mcp
// option is the trouble. That asks nothing of a server: E2B's SDKs start the program mcp-gateway
// themselves, and fail if it is missing.
func checkMCP(r *http.Request, body *api.NewSandbox, findErr error) error {
	switch {
	case httpx.HasStatus(findErr, http.StatusNotFound) && body.TemplateID == "mcp-gateway":
		return httpx.Unsupported("the mcp option out of the box: it has no template mcp-gateway, unless you build one")
	case findErr == nil && body.MCP != nil && r.Header.Get("Publisher") != "e2b":
		return httpx.Unsupported("the mcp option, which only E2B's SDKs act on")
	}
	return findErr
}

// checkIsolate refuses the options that need Linux.
func checkIsolate(body *api.NewSandbox) error {
	var lacked string
	switch {
	case len(body.VolumeMounts) > 0:
		lacked = "volumes"
	case body.MCP != nil:
		lacked = "MCP servers"
	case body.EnvVars[guestpb.TokensVariable] != "":
		lacked = "files of identity tokens"
	default:
		return nil
	}
	return httpx.BadRequest("%s", api.NotInIsolate(lacked))
}

// checkNewSandbox checks a create's metadata and variables.
func checkNewSandbox(body *api.NewSandbox) error {
	if err := httpx.CheckSize("metadata", body.Metadata, maxMetadataKeys, maxMetadataBytes); err != nil {
		return err
	}
	if err := httpx.CheckSize("envVars", body.EnvVars, maxEnvKeys, maxEnvBytes); err != nil {
		return err
	}
	for name, value := range body.EnvVars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.Contains(value, "\x00") {
			return httpx.BadRequest(
				"envVars entry %.80q: a name cannot be empty or hold '=', and neither name nor value can hold a NUL", name)
		}
	}
	return checkSupported(body)
}

// checkSupported refuses options that a user would wrongly rely on.
func checkSupported(body *api.NewSandbox) error {
	if _, err := api.IsRewindQuiet(body.Metadata); err != nil {
		return httpx.BadRequest("%v", err)
	}
	if _, err := api.HasTimeline(body.Metadata); err != nil {
		return httpx.BadRequest("%v", err)
	}
	options := []string{
		api.MetadataRegions, api.MetadataDurable, api.MetadataRewind, api.MetadataTimeline,
		api.MetadataName, api.MetadataImage, api.MetadataCPUCount, api.MetadataMemoryMB, api.MetadataGPUs,
	}
	for key := range body.Metadata {
		if strings.HasPrefix(key, "skerry.") && !slices.Contains(options, key) {
			// A misspelt skerry.regions must not put data in the wrong country.
			return httpx.BadRequest("metadata key %.80q is not an option; keys that start with \"skerry.\" are reserved", key)
		}
	}
	return nil
}
