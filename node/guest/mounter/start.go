package mounter

import (
	"io"
	"net/http"
	"os"
	"syscall"
)

// Name is the first argument of the daemon's program when that is to be the mounter.
const Name = "skerry-mounter"

// Start answers volumepb.StartPath in the daemon, once a new mounter listens or has
// ended. Either way it closes its standard output.
//
// The mounter is no command: it is outside their cgroups, so that nothing freezes it
// or kills it for memory. The daemon's spawner reaps it like an orphan.
func Start(w http.ResponseWriter, _ *http.Request) {
	said, output, err := os.Pipe()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer said.Close()
	_, err = syscall.ForkExec("/proc/self/exe", []string{Name}, &syscall.ProcAttr{
		Dir: "/", Env: os.Environ(), Files: []uintptr{0, output.Fd(), 2}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	output.Close()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	if problem, _ := io.ReadAll(said); len(problem) > 0 {
		http.Error(w, string(problem), http.StatusInternalServerError)
	}
}
