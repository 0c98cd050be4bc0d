package sandboxes

import (
	"cmp"
	"strconv"
	"strings"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// readSize returns the machine that a create asks for: its source's, at the size that it names.
func readSize(body *api.NewSandbox, from source) (*directorypb.MachineSpec, error) {
	cpus, err := readAmount("cpuCount", body.CPUCount, body.Metadata, api.MetadataCPUCount)
	if err != nil {
		return nil, err
	}
	memoryMB, err := readAmount("memoryMB", body.MemoryMB, body.Metadata, api.MetadataMemoryMB)
	if err != nil {
		return nil, err
	}
	spec := from.spec.Resized(cpus, memoryMB)
	switch {
	case spec == from.spec:
		return spec, nil
	case from.home != nil:
		return nil, httpx.BadRequest("a snapshot's clone has the snapshot's size, which is %d CPUs and %d MB",
			from.spec.Cpus, from.spec.MemoryMb)
	}
	if err := (&directorypb.Template{Id: "any", Spec: spec}).Validate(); err != nil {
		return nil, httpx.BadRequest("a sandbox's size has the bounds of a template's: %v", err)
	}
	return spec, nil
}

// namesSize reports whether a create asks for a size, even if that is its template's.
func namesSize(body *api.NewSandbox) bool {
	inMetadata := body.Metadata[api.MetadataCPUCount] != "" || body.Metadata[api.MetadataMemoryMB] != ""
	return inMetadata || body.CPUCount != 0 || body.MemoryMB != 0
}

// readAmount reads an option that may be in the body or in the metadata. Zero means neither.
func readAmount(field string, inBody uint32, metadata map[string]string, key string) (uint32, error) {
	text, ok := metadata[key]
	if !ok {
		return inBody, nil
	}
	amount, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || amount == 0 {
		return 0, httpx.BadRequest("%s must be a whole number above zero, not %.40q", key, text)
	}
	if cmp.Or(inBody, uint32(amount)) != uint32(amount) {
		return 0, httpx.BadRequest("%s is %d, and %s is %d; give only one", field, inBody, key, amount)
	}
	return uint32(amount), nil
}
