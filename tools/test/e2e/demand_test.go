//go:build e2e

package e2e

import (
	"testing"

	"skerry.dev/skerry/proto/api"
)

func TestPoolsFollowDemandByDefault(t *testing.T) {
	t.Parallel()
	w := startDeployment(t, "dev", "--listen=127.0.0.1:0", "--regions=1", "--schedulers=1", "--pool=1")
	_, errs := w.createMany(6)
	w.equal(errs, "[]")
	w.eventually("the pool has grown", func() bool { return w.region("sjc").Nodes[0].Warm[api.TemplateBase] > 1 })
	w.equal(w.region("sjc").Nodes[0].Warm[api.TemplateInterpreter], 1)
}
