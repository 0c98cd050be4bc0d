package templates

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/uuid"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	maxWaitingCreates = 16_384
	// checkTagAfter is how long a tag is taken to be where it was. The next create has it checked.
	checkTagAfter = time.Minute
	// checksPerSecond bounds those checks, each of which changes the directory three times.
	checksPerSecond = 1
	// markUsedAfter is how often, at least, the directory learns that an image is in use.
	markUsedAfter = 24 * time.Hour
	// keepPull is long enough for the creates that wait to see how it has ended.
	keepPull = 10 * time.Second
)

var implicitName = regexp.MustCompile(`^image-[0-9a-f]{32}$`)

// Images starts sandboxes from images. Each image that a tenant names gets an implicit template,
// which is built like any other, and is left out of the tenant's list. A region drops one that is
// no longer used. It is safe for concurrent use.
type Images struct {
	handlers *Handlers
	waiting  chan struct{} // a token for each create that waits
	starts   singleflight.Group
	checks   *rate.Limiter
	checking sync.Map // has the keys of the templates for which refresh is under way
}

// NewImages returns Images that build through h.
func NewImages(h *Handlers) *Images {
	return &Images{
		handlers: h,
		waiting:  make(chan struct{}, maxWaitingCreates),
		checks:   rate.NewLimiter(checksPerSecond, 64),
	}
}

// StandIn returns the template that a reference stands for, or "" if it is to a registry's image.
func (*Images) StandIn(reference string) string { return templateFor(reference) }

// Name returns the template of an image. It is the same for every way to write the reference.
func (*Images) Name(reference string) (string, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return "", httpx.BadRequest("%s %.200q is not a reference such as python:3.13 or HOST/NAME@sha256:DIGEST",
			api.MetadataImage, reference)
	}
	return fmt.Sprintf("image-%.16x", sha256.Sum256([]byte(ref.Name()))), nil
}

// A pull is what it takes to build an implicit template.
type pull struct {
	template *directorypb.OwnTemplate // only its tenant, name and reference
	spec     *directorypb.MachineSpec
	regions  []*router.Region
}

func (p pull) key() string { return directorypb.OwnKey(p.template.Tenant, p.template.Name) }

// Await returns a build of an image that is ready. If there is none, it has the image
// pulled in the first of the regions that can, at the size in spec, and waits for that.
func (im *Images) Await(
	ctx context.Context, tenant, reference string, spec *directorypb.MachineSpec, regions []*router.Region,
) (*directorypb.Build, error) {
	templateName, err := im.Name(reference)
	if err != nil {
		return nil, err
	}
	p := pull{&directorypb.OwnTemplate{Tenant: tenant, Name: templateName, ImageReference: reference}, spec, regions}
	t := im.handlers.Directory.Templates().Get(tenant, templateName)
	if b := t.Tagged(directorypb.DefaultTag); b != nil {
		im.refreshSoon(p, t, b)
		return b, nil
	}
	select {
	case im.waiting <- struct{}{}:
		defer func() { <-im.waiting }()
	default:
		return nil, api.Errorf(http.StatusTooManyRequests, "%d creates are waiting for their images; try again",
			maxWaitingCreates)
	}
	bounded, cancel := context.WithTimeout(ctx, api.PullWait)
	defer cancel()
	b, err := im.awaitPull(bounded, p)
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return nil, api.StillPulling(reference, templateName)
	}
	return b, err
}

func (im *Images) awaitPull(ctx context.Context, p pull) (*directorypb.Build, error) {
	awaited := ""
	for {
		version := im.handlers.Directory.Current().Version
		t := im.handlers.Directory.Templates().Get(p.template.Tenant, p.template.Name)
		if b := t.Tagged(directorypb.DefaultTag); b != nil {
			return b, nil
		}
		switch b := t.Build(awaited); {
		case b.GetState() == directorypb.Build_STATE_FAILED:
			return nil, explainPull(p.template.ImageReference, b.Outcome)
		case b != nil:
			if err := im.handlers.Directory.Await(ctx, version+1); err != nil {
				return nil, err
			}
			continue
		}
		// The pull outlasts the create that has asked for it.
		started := im.starts.DoChan(p.key(), func() (any, error) { return im.start(context.WithoutCancel(ctx), p) })
		select {
		case result := <-started:
			if result.Err != nil {
				return nil, result.Err
			}
			awaited = result.Val.(string)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func explainPull(reference string, outcome *directorypb.Outcome) error {
	if outcome.NoSuchImage {
		return api.Errorf(http.StatusNotFound, "image %s was not found. A create takes only public images; "+
			"for a private one, build a template with its credentials. The cause: %s", reference, outcome.Failure)
	}
	return api.Errorf(http.StatusBadGateway, "image %s could not be made ready: %s", reference, outcome.Failure)
}

// start returns the ID of a build that is under way, which may be another gateway's. If two start
// one at the same moment, the node joins them.
func (im *Images) start(ctx context.Context, p pull) (buildID string, _ error) {
	h := im.handlers
	for _, b := range h.Directory.Templates().Get(p.template.Tenant, p.template.Name).Unfinished() {
		if b.State == directorypb.Build_STATE_BUILDING {
			return b.Id, nil
		}
	}
	b := &directorypb.Build{
		Id:            uuid.NewString(),
		Tags:          []string{directorypb.DefaultTag},
		CreatedUnixMs: time.Now().UnixMilli(),
		KeepMs:        keepPull.Milliseconds(),
		Spec:          &directorypb.MachineSpec{Cpus: p.spec.Cpus, MemoryMb: p.spec.MemoryMb, DiskMb: p.spec.DiskMb},
	}
	if err := h.checkBuildQuota(p.template.Tenant, b); err != nil {
		return "", err
	}
	if err := h.placeBuild(ctx, p.template.Tenant, p.template.Name, p.regions, b); err != nil {
		return "", err
	}
	add := &directorypb.TemplateChange{
		ImageReference: p.template.ImageReference,
		Kind:           &directorypb.TemplateChange_Add{Add: b},
	}
	if err := h.apply(ctx, p.template, add); err != nil {
		return "", err
	}
	// The template has the reference as it was first written, so that every recipe is the same.
	t := h.Directory.Templates().Get(p.template.Tenant, p.template.Name)
	if t == nil {
		return "", api.Errorf(http.StatusServiceUnavailable, "the image's template has just been deleted; try again")
	}
	recipe := &buildpb.Recipe{Tenant: t.Tenant, Image: t.ImageReference, ImageDefaults: true}
	start := &directorypb.Build{Spec: proto.CloneOf(b.Spec)}
	start.Spec.Image = directorypb.ImageOf(t.Tenant, b.Id)
	if err := h.submit(ctx, t, b, recipe, start); err != nil {
		_ = h.withdraw(ctx, t, b) // or else the region does, in some hours
		return "", err
	}
	return b.Id, nil
}

// refreshSoon has a tag looked up in the background, by a build that does nothing more unless the
// tag has moved. That also shows the template to be in use.
func (im *Images) refreshSoon(p pull, t *directorypb.OwnTemplate, ready *directorypb.Build) {
	age := time.Since(time.UnixMilli(t.UpdatedUnixMs))
	isDue := mayNeedPull(im.handlers.Directory.Current(), t.ImageReference, ready)
	if age < checkTagAfter || !isDue && age < markUsedAfter || t.LastBuild().State == directorypb.Build_STATE_BUILDING {
		return
	}
	if _, isUnderWay := im.checking.LoadOrStore(p.key(), true); isUnderWay {
		return
	}
	if age < markUsedAfter && !im.checks.Allow() {
		im.checking.Delete(p.key())
		return
	}
	p.spec = ready.Spec // at another size it would be another image
	go func() {
		// After a failure, a create asks again once this has passed.
		defer time.AfterFunc(checkTagAfter, func() { im.checking.Delete(p.key()) })
		ctx, cancel := context.WithTimeout(context.Background(), router.CallTimeout)
		defer cancel()
		if isDue {
			if _, err := im.start(ctx, p); err == nil {
				return
			}
		}
		if age >= markUsedAfter {
			touch := &directorypb.TemplateChange_Untag{Untag: &directorypb.Tags{}} // any change sets its time
			_ = im.handlers.apply(ctx, t, &directorypb.TemplateChange{Kind: touch})
		}
	}()
}

// mayNeedPull is true of a tag, which may have moved. It is true of a digest too if the region that
// pulled it, which may have the only copy, is down or has been removed.
func mayNeedPull(d *directorypb.Directory, reference string, ready *directorypb.Build) bool {
	_, err := name.NewDigest(reference)
	isTag := err != nil
	return isTag || d.Regions[ready.Region] == nil || d.LeaseStatuses[ready.Region].GetDown()
}
