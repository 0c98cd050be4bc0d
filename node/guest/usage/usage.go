// Package usage tells the node how much memory and disk the guest's kernel counts as used.
package usage

import (
	"encoding/json"
	"net/http"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

// Serve answers guestpb.UsagePath.
func Serve(w http.ResponseWriter, _ *http.Request) {
	var disk unix.Statfs_t
	memory, err := readMeminfo()
	if err == nil {
		err = unix.Statfs("/", &disk)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = json.NewEncoder(w).Encode(guestpb.Usage{ // fails only if the node has left
		Memory: memory["MemTotal:"] - memory["MemAvailable:"],
		Cache:  memory["Cached:"],
		Disk:   int64(disk.Blocks-disk.Bfree) * disk.Bsize,
	})
}

// AnonymousBytes is the memory in use that no file of the image is behind.
func AnonymousBytes() (int64, error) {
	memory, err := readMeminfo()
	return memory["AnonPages:"] + memory["Shmem:"], err
}

// readMeminfo returns bytes, by each line's first word.
func readMeminfo() (map[string]int64, error) {
	meminfo, err := os.ReadFile("/proc/meminfo")
	memory := map[string]int64{}
	for line := range strings.Lines(string(meminfo)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			kib, _ := strconv.ParseInt(fields[1], 10, 64)
			memory[fields[0]] = kib << 10
		}
	}
	return memory, err
}
