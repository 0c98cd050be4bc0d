package sandboxes

import (
	"net/http"
	"strconv"
	"strings"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// readGPUs returns how many a create asks for. It refuses what cannot go with them.
func readGPUs(
	req *schedulerpb.CreateRequest, spec *directorypb.MachineSpec, owner *directorypb.Tenant,
) (uint32, error) {
	text, ok := req.Metadata[api.MetadataGPUs]
	if !ok {
		return 0, nil
	}
	count, err := strconv.ParseUint(strings.TrimSpace(text), 10, 32)
	if err != nil || count > api.MaxGPUs {
		return 0, httpx.BadRequest("%s must be a whole number from 0 to %d, not %.40q", api.MetadataGPUs, api.MaxGPUs, text)
	}
	hasTimeline, _ := api.HasTimeline(req.Metadata) // the value has been checked
	switch {
	case count == 0:
	case owner.GetNoGpus():
		err = api.Errorf(http.StatusForbidden, "tenant %s may have no GPUs; ask the operator to allow them", req.Tenant)
	case owner.GetMicrovmOnly():
		err = api.Errorf(http.StatusForbidden,
			"tenant %s runs only in microVMs, which have no GPUs; ask the operator to allow gVisor", req.Tenant)
	case spec.IsIsolate():
		err = httpx.BadRequest("%s", api.NotInIsolate("GPUs"))
	case req.FromSnapshot:
		err = httpx.BadRequest("a snapshot's clone cannot have GPUs, since a sandbox gets those only when it boots; " +
			"create it from a template or an image")
	case req.CheckpointIntervalMs != 0:
		err = errNotWithGPUs(api.MetadataDurable)
	case hasTimeline:
		err = errNotWithGPUs(api.MetadataTimeline)
	case req.Lifecycle.GetPauseOnTimeout():
		err = errNotWithGPUs("autoPause")
	}
	return uint32(count), err
}

func errNotWithGPUs(option string) error {
	return httpx.BadRequest("%s cannot go with %s, since it needs snapshots, and those cannot hold a GPU's state; "+
		"leave one of the two out", option, api.MetadataGPUs)
}
