package sandboxes

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/netpolicy"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
)

// A source is what a new sandbox is a copy of: a template, an image or a snapshot.
type source struct {
	spec    *directorypb.MachineSpec
	buildID string // of a tenant's own template
	image   string // a reference. Its template may not exist yet

	// These are a snapshot's.
	home          *router.Region
	network       *networkpb.Network
	limitsRegions bool // it passes on its list of regions
}

// resolveSource finds a create's source. It gives the body a template's plain name, or a
// snapshot's ID and its limit on regions.
func (h *Handlers) resolveSource(c echo.Context, body *api.NewSandbox) (source, error) {
	const stock = "the stock templates are " + api.TemplateBase + ", " + api.TemplateInterpreter + ", " +
		api.TemplateIsolateJS + " and " + api.TemplateIsolatePython
	if reference, ok := body.Metadata[api.MetadataImage]; ok {
		return h.imageSource(c, body, strings.TrimSpace(reference))
	}
	if body.TemplateID == "" {
		return source{}, httpx.BadRequest("templateID is required; %s", stock)
	}
	if t, tag, err := h.Catalog.Template(c, body.TemplateID); err == nil {
		body.TemplateID = t.Name
		return templateSource(t, tag)
	}
	home, snapshot, err := h.Catalog.Snapshot(c, "template or snapshot", body.TemplateID)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code == http.StatusNotFound {
		refusal.Message += "; " + stock
	}
	if err != nil {
		return source{}, err
	}
	body.TemplateID = snapshot.Id // a name may pass to another snapshot
	if snapshot.Regions != "" {
		if own, ok := body.Metadata[api.MetadataRegions]; ok && own != snapshot.Regions {
			return source{}, httpx.BadRequest("a sandbox inherits %s from its snapshot, which has %q",
				api.MetadataRegions, snapshot.Regions)
		}
		if body.Metadata == nil {
			body.Metadata = map[string]string{}
		}
		body.Metadata[api.MetadataRegions] = snapshot.Regions
	}
	return source{
		spec:          snapshot.Saved.GetSpec(),
		home:          home,
		network:       netpolicy.OfSnapshot(snapshot),
		limitsRegions: snapshot.Regions != "",
	}, nil
}

func (h *Handlers) imageSource(c echo.Context, body *api.NewSandbox, reference string) (_ source, err error) {
	// E2B's SDKs name a stock template if their user names none.
	if !slices.Contains([]string{"", api.TemplateBase, api.TemplateInterpreter}, body.TemplateID) {
		return source{}, httpx.BadRequest("a sandbox starts from %s or from the template %.80q; name only one",
			api.MetadataImage, body.TemplateID)
	}
	if standIn := h.Images.StandIn(reference); standIn != "" {
		t, tag, err := h.Catalog.Template(c, standIn)
		if err != nil {
			return source{}, err
		}
		body.TemplateID = t.Name
		return templateSource(t, tag)
	}
	body.TemplateID, err = h.Images.Name(reference)
	spec := &directorypb.MachineSpec{
		Cpus:     directorypb.DefaultCPUs,
		MemoryMb: directorypb.DefaultMemoryMB,
		DiskMb:   directorypb.DefaultDiskMB,
	}
	return source{spec: spec, image: reference}, err
}

func templateSource(t catalog.Template, tag string) (source, error) {
	build, err := t.Ready(tag)
	if err != nil {
		return source{}, err
	}
	if t.IsOperators() {
		return source{spec: build.Spec}, nil
	}
	return source{spec: build.Spec, buildID: build.Id}, nil
}
