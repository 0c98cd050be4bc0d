package build

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"skerry.dev/skerry/node/rootfs"
)

// maxIndexDepth bounds how often an index leads to another.
const maxIndexDepth = 4

// loadArchive takes what `docker save` writes, an OCI layout, or a plain root filesystem.
func (j *build) loadArchive(into *stage) error {
	upload, err := j.upload(j.recipe.Archive)
	if err != nil {
		return err
	}
	into.lineage = upload.id
	if err := into.image.Apply(j.ctx, upload); err != nil {
		return err
	}
	archive := into.image.Tree
	var configFile string
	var layerFiles []string
	switch {
	case archive.Exists("oci-layout"):
		configFile, layerFiles, err = findInLayout(archive, "index.json", maxIndexDepth)
	case archive.Exists("manifest.json"):
		configFile, layerFiles, err = findInManifest(archive)
	case archive.Exists("bin") || archive.Exists("usr"):
		return nil
	default:
		return errors.New(
			"it has no manifest.json or oci-layout, and no /bin or /usr either; " +
				"make it with `docker save` or `docker export`")
	}
	if err != nil {
		return err
	}
	config := &v1.ConfigFile{}
	if err := readJSON(archive, configFile, config); err != nil {
		return err
	}
	if err := into.useConfig(config, len(layerFiles)); err != nil {
		return err
	}
	into.image = j.own(emptyImage(j.cfg, j.recipe.Tenant, j.log))
	for i, file := range layerFiles {
		layer, err := j.archivedLayer(archive, file, "archived "+upload.id+"/"+file)
		if err == nil {
			err = into.image.ApplyShared(j.ctx, layer, i == len(layerFiles)-1)
		}
		if err != nil {
			return fmt.Errorf("layer %.100s: %w", file, err)
		}
	}
	return nil
}

func (j *build) archivedLayer(archive *rootfs.Tree, file, key string) (*blob, error) {
	if layer := j.blobs.get(j.ctx, key); layer != nil {
		return layer, nil
	}
	stream, err := archive.Open(file)
	if err != nil {
		return nil, err
	}
	return j.blobs.unpack(j.ctx, key, stream)
}

func readJSON(archive *rootfs.Tree, file string, v any) error {
	text, err := archive.ReadFile(file, maxJSONBytes)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return fmt.Errorf("%.100s: %w", file, err)
	}
	return nil
}

func findInManifest(archive *rootfs.Tree) (config string, layers []string, _ error) {
	var images tarball.Manifest
	if err := readJSON(archive, "manifest.json", &images); err != nil {
		return "", nil, err
	}
	if len(images) != 1 {
		return "", nil, fmt.Errorf("it holds %d images; save just one", len(images))
	}
	return images[0].Config, images[0].Layers, nil
}

// findInLayout starts from a file that is an index or a manifest.
func findInLayout(archive *rootfs.Tree, file string, depth int) (config string, layers []string, _ error) {
	var found struct {
		Manifests, Layers []v1.Descriptor
		Config            *v1.Descriptor
	}
	fileOf := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	if err := readJSON(archive, file, &found); err != nil {
		return "", nil, err
	}
	if found.Config != nil {
		for _, layer := range found.Layers {
			layers = append(layers, fileOf(layer))
		}
		return fileOf(*found.Config), layers, nil
	}
	fitting := slices.DeleteFunc(found.Manifests, func(d v1.Descriptor) bool {
		return d.Platform != nil && !d.Platform.Satisfies(v1.Platform{OS: "linux", Architecture: runtime.GOARCH})
	})
	// An image with two tags is listed twice.
	fitting = slices.CompactFunc(fitting, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest })
	if len(fitting) != 1 || depth == 0 {
		return "", nil, fmt.Errorf("it holds %d images for linux/%s; save just one", len(fitting), runtime.GOARCH)
	}
	return findInLayout(archive, fileOf(fitting[0]), depth-1)
}
