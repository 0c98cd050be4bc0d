package runtimes

import (
	_ "embed"
	"strings"

	"skerry.dev/skerry/proto/directorypb"
)

var (
	//go:embed testdata/jobs.py
	jobsProgram string
	//go:embed testdata/jobs.txt
	jobsOnLinux string
)

func testJobControl(s suite) {
	got := s.start().sh("python3 - <<'END'\n" + jobsProgram + "END")
	if got != strings.TrimSpace(jobsOnLinux) {
		s.Errorf("got\n%s\nand Linux gives\n%s", got, jobsOnLinux)
	}
}

func testCPUsAreShown(s suite) {
	s.equal(s.start().sh("nproc; sudo nproc"), "1\n1")
	template, err := s.host.Snapshot(s.ctx(), &directorypb.MachineSpec{Cpus: 3, MemoryMb: 128, DiskMb: 64})
	s.check(err)
	s.equal(s.restore(template).sh("nproc; getconf _NPROCESSORS_ONLN; grep -c ^processor /proc/cpuinfo"), "3\n3\n3")
}
