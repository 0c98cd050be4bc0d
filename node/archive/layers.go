package archive

import (
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/directorypb"
)

// localLayers is a store.LocalLayers that also knows the layers of one template.
type localLayers struct {
	*cache.Layers
	templateDir string // empty if there is none to share
}

// layersFor shares nothing of a tenant's own template, which is its secret.
func (a *Archive) layersFor(spec *directorypb.MachineSpec) localLayers {
	local := localLayers{Layers: a.cache.Layers}
	if spec.GetImage() != nil || spec.IsIsolate() {
		return local
	}
	if template, err := a.host.FindSnapshot(spec); err == nil {
		local.templateDir = template.Dir
	}
	return local
}

func (l localLayers) Identify(path string) store.LayerID {
	id, name := l.Layers.Identify(path), filepath.Base(path)
	if id.Digest == "" && l.templateDir != "" && isSameFile(path, filepath.Join(l.templateDir, name)) {
		return store.SharedLayer(name)
	}
	return id
}

func isSameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}

// linkLayers puts those of a snapshot's layers in dir that this node has, and returns the rest of it.
func (a *Archive) linkLayers(m store.Manifest, dir string) store.Manifest {
	var linked []store.LayerID
	for _, id := range m.Layers() {
		if a.cache.Layers.Link(id, dir) {
			linked = append(linked, id)
		}
	}
	return m.Without(linked)
}
