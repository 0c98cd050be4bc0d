package doctor

import (
	"strings"
	"testing"
	"testing/fstest"

	"skerry.dev/skerry/proto/nodepb"
)

func TestAdviceFollowsTheHostAndItsRuntime(t *testing.T) {
	const (
		maps       = "proc/sys/vm/max_map_count"
		namespaces = "proc/sys/user/max_user_namespaces"
		hugePages  = "sys/kernel/mm/transparent_hugepage/shmem_enabled"
		release    = "proc/sys/kernel/osrelease"
		splitting  = "sys/module/kvm/parameters/nx_huge_pages"
		timer      = "sys/module/kvm/parameters/min_timer_period_us"
	)
	type files = map[string]string
	for _, test := range []struct {
		runtime string
		files   files
		want    string
	}{
		{nodepb.GVisor, nil, ""},
		{nodepb.GVisor, files{maps: "4194304", namespaces: "63000", hugePages: "[advise] never"}, ""},
		{nodepb.GVisor, files{maps: "65530"}, "`sysctl vm.max_map_count=4194304`, or a sandbox can end at 65530"},
		{nodepb.GVisor, files{namespaces: "100"}, "at most 100 sandboxes"},
		{nodepb.GVisor, files{hugePages: "advise [never]"}, "write advise"},
		{nodepb.Firecracker, files{release: "6.1.0", splitting: "Y"}, "cgroup_favordynmods"},
		{nodepb.Firecracker, files{release: "6.1.0", splitting: "Y", "proc/mounts": "cgroup2 rw,favordynmods"}, ""},
		{nodepb.Firecracker, files{release: "6.1.0", splitting: "never", maps: "65530"}, ""},
		{nodepb.Firecracker, files{release: "5.10.0", splitting: "Y"}, ""},
		{nodepb.Firecracker, files{timer: "200"}, "write 1000 to /" + timer},
		{nodepb.Firecracker, files{timer: "1000"}, ""},
		{nodepb.GVisor, files{timer: "200"}, ""},
	} {
		root := fstest.MapFS{}
		for name, text := range test.files {
			root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		got := strings.Join(adviseOn(test.runtime, root), "; ")
		if !strings.Contains(got, test.want) || test.want == "" && got != "" {
			t.Errorf("%s with %v: got %q, want %q", test.runtime, test.files, got, test.want)
		}
	}
}

func TestLargePagesAreRefusedOnlyUnderGVisor(t *testing.T) {
	_, small := checkPageSize(nodepb.GVisor, 4<<10)
	_, large := checkPageSize(nodepb.GVisor, 64<<10)
	_, inMicroVMs := checkPageSize(nodepb.Firecracker, 64<<10)
	if small != nil || large == nil || inMicroVMs != nil {
		t.Errorf("got %v, %v and %v", small, large, inMicroVMs)
	}
}
