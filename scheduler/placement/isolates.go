package placement

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
)

// isolatesPerCPU is by how many isolates nodes have to differ before that counts. Each node that has a
// tenant's isolates runs a worker for them, so a tenant's few had better be together.
const isolatesPerCPU = 64

// compareForIsolate is negative if c is the better place for one.
func (c candidate) compareForIsolate(other candidate) int {
	return cmp.Or(
		cmp.Compare(c.shortages(), other.shortages()),
		cmp.Compare(c.fetches(), other.fetches()),
		cmp.Compare(c.pressure(), other.pressure()),
		cmp.Compare(c.isolateLoad(), other.isolateLoad()),
		cmp.Compare(c.affinity, other.affinity),
	)
}

// fetches counts the snapshots that the node would likely have to fetch.
func (c candidate) fetches() int {
	if c.home {
		return 0
	}
	return 1
}

func (c candidate) isolateLoad() int { return int(c.perCPU(c.isolates()) / isolatesPerCPU) }

// affinity gives each tenant an order of the nodes that is its own, and is the same for every leader.
func affinity(tenant, node string) uint64 {
	sum := sha256.Sum256([]byte(node + "/" + tenant))
	return binary.BigEndian.Uint64(sum[:])
}
