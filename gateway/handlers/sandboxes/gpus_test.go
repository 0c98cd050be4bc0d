package sandboxes

import (
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func TestReadGPUs(t *testing.T) {
	type request = schedulerpb.CreateRequest
	type tenant = directorypb.Tenant
	for _, test := range []struct {
		text  string
		req   *request
		owner *tenant
		want  string
	}{
		{" 2\r\n", &request{}, nil, "2 <nil>"},
		{"0", &request{FromSnapshot: true}, &tenant{NoGpus: true}, "0 <nil>"},
		{"", &request{}, nil, "whole number"},
		{"0.5", &request{}, nil, "whole number"},
		{"65", &request{}, nil, "from 0 to 64"},
		{"1", &request{}, &tenant{NoGpus: true}, "may have no GPUs"},
		{"1", &request{}, &tenant{MicrovmOnly: true}, "only in microVMs"},
		{"1", &request{FromSnapshot: true}, nil, "clone cannot have GPUs"},
		{"1", &request{CheckpointIntervalMs: 1000}, nil, "skerry.durable cannot go with"},
		{"1", &request{Lifecycle: &schedulerpb.Lifecycle{PauseOnTimeout: true}}, nil, "autoPause cannot go with"},
	} {
		test.req.Metadata = map[string]string{api.MetadataGPUs: test.text}
		if got := fmt.Sprintln(readGPUs(test.req, nil, test.owner)); !strings.Contains(got, test.want) {
			t.Errorf("%v: got %s, want %s", test.req, got, test.want)
		}
	}
}
