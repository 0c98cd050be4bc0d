package directorypb

import (
	"errors"
	"fmt"
)

// LanguagesImage adds R, Java and compilers. The interpreter's templates boot it on the nodes that have it.
const LanguagesImage = "languages"

// ExtraImages are the stock image with more in it. Each has its recipe in deploy/extras, and a node may
// lack any of them. Each but LanguagesImage is also a template of the same name.
var ExtraImages = []string{
	"desktop",
	"docker",
	LanguagesImage,
}

// extraMemoryMB is for a browser, or several containers.
const extraMemoryMB = 4096

// ExtraTemplates returns those of the extra images, and of isolates. They are in no directory, so every
// deployment has them, and they give way to any other template that has their name.
func ExtraTemplates() map[string]*Template {
	templates := map[string]*Template{}
	for name := range isolateLanguages {
		templates[name] = IsolateTemplate(name)
	}
	for _, name := range ExtraImages {
		if name != LanguagesImage {
			spec := &MachineSpec{Cpus: DefaultCPUs, MemoryMb: extraMemoryMB, DiskMb: DefaultDiskMB, ExtraImage: name}
			templates[name] = &Template{Id: name, Spec: spec}
		}
	}
	return templates
}

// NeededExtraImage returns the one that a node has to have installed in order to start the spec, or "".
func (s *MachineSpec) NeededExtraImage() string {
	if s.IsIsolate() {
		return IsolatesImage
	}
	if s.GetImage() != nil {
		return ""
	}
	return s.GetExtraImage()
}

// ErrNotInstalled says what to do about an extra image that nodes lack.
func ErrNotInstalled(image string) error {
	if image == IsolatesImage {
		return errors.New("the image isolates is not installed; on the node, install Skerry's package again, " +
			"or in a checkout run `make build`, and restart it")
	}
	return fmt.Errorf("the image %s is not installed; on the node, run `skerry setup`, "+
		"or in a checkout `make build`, and restart it", image)
}
