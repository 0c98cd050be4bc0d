package directorypb

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/google/btree"
	"google.golang.org/protobuf/proto"
)

// treeDegree keeps small the nodes that a change has to copy.
const treeDegree = 8

// A TemplateSet is all tenants' own templates at one version of the directory. Neither it nor a
// template in it is ever modified, so it is safe for concurrent use. A change makes a new set, which
// shares nearly all of its memory with the old one.
type TemplateSet struct {
	byName, byAge *btree.BTreeG[*listing]
	// These two have only some of the templates, by name.
	unfinished, pooled *btree.BTreeG[*listing]
	images             *btree.BTreeG[imageUse]
	layers             *btree.BTreeG[layerUse]
	tenants            *btree.BTreeG[tenantUsage]
	total              TemplateUsage

	// Only the identity of these counts. One is replaced whenever a stored image loses its last
	// build, and the other whenever a pooled template changes.
	imagesStamp, poolsStamp *byte
}

// A listing is a template in a set.
type listing struct {
	tenant, name  string
	createdUnixMs int64
	template      *OwnTemplate
	// version is one of the directory's, since which the template has not changed.
	version uint64
	usage   TemplateUsage
}

// An imageUse counts the builds that make an image or start from it.
type imageUse struct {
	id     string
	builds int
}

// A layerUse counts a tenant's ready builds whose images have a layer.
type layerUse struct {
	tenant    string
	id, bytes uint64
	builds    int
}

func isLayerBefore(a, b layerUse) bool {
	return cmp.Or(strings.Compare(a.tenant, b.tenant), cmp.Compare(a.id, b.id)) < 0
}

type tenantUsage struct {
	tenant string
	usage  TemplateUsage
}

// TemplateUsage adds up some templates.
type TemplateUsage struct {
	Templates int
	// Building counts their builds that are queued or running.
	Building int
	// Bytes is what they take of the directory.
	Bytes uint64
	// ImageBytes is what the images of their ready builds take of a store. A layer counts once.
	ImageBytes uint64
	// Checksum tells whether two processes have the same templates. It must mean the same in every release.
	Checksum uint64
}

// Plus returns the usage of both.
func (u TemplateUsage) Plus(v TemplateUsage) TemplateUsage {
	u.Templates += v.Templates
	u.Building += v.Building
	u.Bytes += v.Bytes
	u.ImageBytes += v.ImageBytes
	u.Checksum += v.Checksum
	return u
}

func (u TemplateUsage) negated() TemplateUsage {
	return TemplateUsage{-u.Templates, -u.Building, -u.Bytes, -u.ImageBytes, -u.Checksum}
}

func usageOf(t *OwnTemplate) TemplateUsage {
	hash := fnv.New64a()
	fmt.Fprintln(hash, t.UpdatedUnixMs, t.BuildCount, t.Tenant, t.Name)
	usage := TemplateUsage{Templates: 1, Bytes: uint64(proto.Size(t)), Checksum: hash.Sum64()}
	counted := map[string]bool{}
	for _, b := range t.Builds {
		if b.State == Build_STATE_BUILDING {
			usage.Building++
		}
		isFlat := len(b.Outcome.GetLayers()) == 0 // otherwise countLayers sees to it
		if image := b.Spec.GetImage().GetId(); b.State == Build_STATE_READY && isFlat && !counted[image] {
			counted[image] = true
			usage.ImageBytes += uint64(b.Outcome.GetImageBytes())
		}
	}
	return usage
}

func isBeforeByName(a, b *listing) bool {
	if a.tenant != b.tenant {
		return a.tenant < b.tenant
	}
	return a.name < b.name
}

func isBeforeByAge(a, b *listing) bool {
	return cmp.Or(
		strings.Compare(a.tenant, b.tenant),
		cmp.Compare(b.createdUnixMs, a.createdUnixMs),
		strings.Compare(b.name, a.name),
	) < 0
}

// NewTemplateSet returns an empty set.
func NewTemplateSet() *TemplateSet {
	return &TemplateSet{
		byName:      btree.NewG(treeDegree, isBeforeByName),
		byAge:       btree.NewG(treeDegree, isBeforeByAge),
		unfinished:  btree.NewG(treeDegree, isBeforeByName),
		pooled:      btree.NewG(treeDegree, isBeforeByName),
		images:      btree.NewG(treeDegree, func(a, b imageUse) bool { return a.id < b.id }),
		layers:      btree.NewG(treeDegree, isLayerBefore),
		tenants:     btree.NewG(treeDegree, func(a, b tenantUsage) bool { return a.tenant < b.tenant }),
		imagesStamp: new(byte),
		poolsStamp:  new(byte),
	}
}

// With returns a set that has these templates, as they are at a version of the directory.
func (s *TemplateSet) With(version uint64, templates ...*OwnTemplate) *TemplateSet {
	next := s.fork()
	for _, t := range templates {
		// Images are counted first, so that one which stays is never without a build.
		for _, image := range t.images() {
			next.countImage(image.Id, 1)
		}
		next.remove(t, t)
		next.add(&listing{t.Tenant, t.Name, t.CreatedUnixMs, t, version, usageOf(t)})
	}
	return next
}

// Without returns a set that has no templates with the tenants and names of these.
func (s *TemplateSet) Without(templates ...*OwnTemplate) *TemplateSet {
	next := s.fork()
	for _, t := range templates {
		next.remove(t, nil)
	}
	return next
}

// fork returns a copy that may be modified until it is shared.
func (s *TemplateSet) fork() *TemplateSet {
	next := *s
	next.byName = forkTree(s.byName)
	next.byAge = forkTree(s.byAge)
	next.unfinished = forkTree(s.unfinished)
	next.pooled = forkTree(s.pooled)
	next.images = forkTree(s.images)
	next.layers = forkTree(s.layers)
	next.tenants = forkTree(s.tenants)
	return &next
}

// forkTree returns a copy-on-write copy. Clone writes to its receiver, so it is not given the shared one.
func forkTree[T any](shared *btree.BTreeG[T]) *btree.BTreeG[T] {
	own := *shared
	return own.Clone()
}

func (s *TemplateSet) add(l *listing) {
	s.byName.ReplaceOrInsert(l)
	s.byAge.ReplaceOrInsert(l)
	if l.template.hasUnfinishedBuild() {
		s.unfinished.ReplaceOrInsert(l)
	}
	if l.template.wantsPool() {
		s.pooled.ReplaceOrInsert(l)
		s.poolsStamp = new(byte)
	}
	s.addUsage(l.tenant, l.usage)
	s.countLayers(l.template, 1)
}

// remove takes out the template of that name. successor is what replaces it, or nil.
func (s *TemplateSet) remove(named, successor *OwnTemplate) {
	l := s.find(named.Tenant, named.Name)
	if l == nil {
		return
	}
	s.byName.Delete(l)
	s.byAge.Delete(l)
	if l.template.hasUnfinishedBuild() {
		s.unfinished.Delete(l)
	}
	if l.template.wantsPool() {
		s.pooled.Delete(l)
		s.poolsStamp = new(byte)
	}
	for b, image := range l.template.images() {
		// A build that ends well and does not name its own image has made none, since nothing had changed.
		wasNotMade := successor != nil && b.State.isUnfinished() && !slices.Contains(b.Inputs(), image) &&
			successor.Build(b.Id).GetState() != Build_STATE_FAILED
		if s.countImage(image.Id, -1) == 0 && !wasNotMade {
			s.imagesStamp = new(byte)
		}
	}
	s.addUsage(l.tenant, l.usage.negated())
	s.countLayers(l.template, -1)
}

func (s *TemplateSet) addUsage(tenant string, usage TemplateUsage) {
	s.total = s.total.Plus(usage)
	s.tenants.ReplaceOrInsert(tenantUsage{tenant, s.UsageOf(tenant).Plus(usage)})
}

func (s *TemplateSet) countLayers(t *OwnTemplate, by int) {
	for _, b := range t.Builds {
		if b.State != Build_STATE_READY {
			continue
		}
		for _, layer := range b.Outcome.GetLayers() {
			s.countLayer(t.Tenant, layer, by)
		}
	}
}

func (s *TemplateSet) countLayer(tenant string, layer *ImageLayer, by int) {
	use, isCounted := s.layers.Get(layerUse{tenant: tenant, id: layer.Id})
	if !isCounted {
		use = layerUse{tenant: tenant, id: layer.Id, bytes: uint64(layer.Bytes)}
		s.addUsage(tenant, TemplateUsage{ImageBytes: use.bytes})
	}
	use.builds += by
	if use.builds > 0 {
		s.layers.ReplaceOrInsert(use)
		return
	}
	s.layers.Delete(use)
	s.addUsage(tenant, TemplateUsage{ImageBytes: -use.bytes})
}

// Inputs returns the images that a build reads. The first is its base, which may be nil.
func (b *Build) Inputs() []*Image { return append([]*Image{b.Base}, b.Sources...) }

// countImage returns how many builds have an image afterwards.
func (s *TemplateSet) countImage(id string, by int) int {
	use, _ := s.images.Get(imageUse{id: id})
	use = imageUse{id, use.builds + by}
	if use.builds > 0 {
		s.images.ReplaceOrInsert(use)
	} else {
		s.images.Delete(use)
	}
	return use.builds
}

// images yields what each build that is ready or unfinished makes, and what it starts from.
func (t *OwnTemplate) images() iter.Seq2[*Build, *Image] {
	return func(yield func(*Build, *Image) bool) {
		for _, b := range t.Builds {
			isKept := b.State == Build_STATE_READY || b.State.isUnfinished()
			for _, image := range append(b.Inputs(), b.Spec.GetImage()) {
				if isKept && image != nil && !yield(b, image) {
					return
				}
			}
		}
	}
}

func (t *OwnTemplate) hasUnfinishedBuild() bool {
	return slices.ContainsFunc(t.Builds, func(b *Build) bool { return b.State.isUnfinished() })
}

func (t *OwnTemplate) wantsPool() bool {
	asksForPool := func(b *Build) bool { return b.PoolSize > 0 && b.State.isUnfinished() }
	return t.Tagged(DefaultTag).GetPoolSize() > 0 || slices.ContainsFunc(t.Builds, asksForPool)
}

func (s *TemplateSet) find(tenant, name string) *listing {
	l, _ := s.byName.Get(&listing{tenant: tenant, name: name})
	return l
}

// Get returns a tenant's template of that name, or nil.
func (s *TemplateSet) Get(tenant, name string) *OwnTemplate {
	if l := s.find(tenant, name); l != nil {
		return l.template
	}
	return nil
}

func templatesIn(tree *btree.BTreeG[*listing]) iter.Seq[*OwnTemplate] {
	return func(yield func(*OwnTemplate) bool) {
		tree.Ascend(func(l *listing) bool { return yield(l.template) })
	}
}

// All yields every template, by tenant and name.
func (s *TemplateSet) All() iter.Seq[*OwnTemplate] { return templatesIn(s.byName) }

// Pooled yields the templates whose default build has a pool, or that have an unfinished build which
// asks for one.
func (s *TemplateSet) Pooled() iter.Seq[*OwnTemplate] { return templatesIn(s.pooled) }

// Of yields a tenant's templates, from the newest.
func (s *TemplateSet) Of(tenant string) iter.Seq[*OwnTemplate] { return s.NewestFirst(tenant, 0, "") }

// NewestFirst is Of, from the one after the template with that time and name. An empty name stands
// for the start.
func (s *TemplateSet) NewestFirst(tenant string, afterUnixMs int64, afterName string) iter.Seq[*OwnTemplate] {
	after := &listing{tenant: tenant, name: afterName, createdUnixMs: afterUnixMs}
	if afterName == "" {
		after.createdUnixMs = math.MaxInt64
	}
	return func(yield func(*OwnTemplate) bool) {
		s.byAge.AscendGreaterOrEqual(after, func(l *listing) bool {
			return l.tenant == tenant && (!isBeforeByAge(after, l) || yield(l.template))
		})
	}
}

// Builds yields every build that is in a state, with its template. For the states of an unfinished
// build, it looks only at the templates that have one.
func (s *TemplateSet) Builds(state Build_State) iter.Seq2[*OwnTemplate, *Build] {
	tree := s.byName
	if state.isUnfinished() {
		tree = s.unfinished
	}
	return func(yield func(*OwnTemplate, *Build) bool) {
		for t := range templatesIn(tree) {
			for _, b := range t.Builds {
				if b.State == state && !yield(t, b) {
					return
				}
			}
		}
	}
}

// Usage adds up all the templates.
func (s *TemplateSet) Usage() TemplateUsage { return s.total }

// UsageOf adds up a tenant's templates.
func (s *TemplateSet) UsageOf(tenant string) TemplateUsage {
	found, _ := s.tenants.Get(tenantUsage{tenant: tenant})
	return found.usage
}

// NamesImage reports whether a build that is ready or unfinished makes an image, or starts from it.
func (s *TemplateSet) NamesImage(id string) bool { return s.images.Has(imageUse{id: id}) }

// KeepsImagesOf is true only if the set names every image that an earlier one did, and that a store may have.
func (s *TemplateSet) KeepsImagesOf(earlier *TemplateSet) bool {
	return s.imagesStamp == earlier.imagesStamp
}

// HasPoolsOf is true only if Pooled yields the same as it does for an earlier set.
func (s *TemplateSet) HasPoolsOf(earlier *TemplateSet) bool {
	return s.poolsStamp == earlier.poolsStamp
}
