package directorypb

import (
	"errors"
	"fmt"

	"skerry.dev/skerry/proto/api"
)

// IsolatesImage is the root image of the workers that run isolates. It has their engines.
const IsolatesImage = "isolates"

// The values of MachineSpec.Isolate.
const (
	IsolateJavaScript = "javascript"
	IsolatePython     = "python"
)

// An isolate's size. Its memory is a ceiling for its engines, and its disk one for its files.
const (
	isolateMemoryMB    = 128
	minIsolateMemoryMB = 16
	maxIsolateMemoryMB = 1024
	isolateDiskMB      = 256
	maxIsolateDiskMB   = 4096
)

var isolateLanguages = map[string]string{
	api.TemplateIsolateJS:     IsolateJavaScript,
	api.TemplateIsolatePython: IsolatePython,
}

// IsolateTemplate returns nil unless one that ships for isolates has that name. Like those of the extra
// images, it is in no directory, so every deployment has it.
func IsolateTemplate(name string) *Template {
	language := isolateLanguages[name]
	if language == "" {
		return nil
	}
	spec := &MachineSpec{Cpus: 1, MemoryMb: isolateMemoryMB, DiskMb: isolateDiskMB, Isolate: language}
	return &Template{Id: name, Spec: spec}
}

// IsIsolate reports whether the spec is an isolate's, and no machine's.
func (s *MachineSpec) IsIsolate() bool { return s.GetIsolate() != "" }

func (t *Template) validateIsolate() error {
	switch s := t.Spec; {
	case s.Isolate != IsolateJavaScript && s.Isolate != IsolatePython:
		return fmt.Errorf("isolate must be %s or %s, not %.40q", IsolateJavaScript, IsolatePython, s.Isolate)
	case s.Cpus != 1:
		return errors.New(api.NotInIsolate("more than one CPU"))
	case s.MemoryMb < minIsolateMemoryMB || s.MemoryMb > maxIsolateMemoryMB:
		return fmt.Errorf("an isolate's memory in MB must be from %d to %d, not %d; for more, use the template %s",
			minIsolateMemoryMB, maxIsolateMemoryMB, s.MemoryMb, api.TemplateInterpreter)
	case s.DiskMb < 1 || s.DiskMb > maxIsolateDiskMB:
		return fmt.Errorf("an isolate's disk in MB must be from 1 to %d, not %d", maxIsolateDiskMB, s.DiskMb)
	case t.PoolSize != 0:
		return errors.New("an isolate needs no pool, so its template's pool size must be 0")
	case s.PreloadInterpreter || s.ExtraImage != "" || s.Image != nil:
		return errors.New("an isolate has no image and no interpreter to preload")
	}
	return nil
}
