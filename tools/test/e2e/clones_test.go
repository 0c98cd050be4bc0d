//go:build e2e

package e2e

import (
	"net/http"
	"path/filepath"

	"skerry.dev/skerry/proto/api"
)

func testClonesInheritPolicy(w online) {
	offline := w.create(options{Offline: true}).snapshot().SnapshotID
	limited := w.create(allowOnly("allowed.test")).snapshot().SnapshotID

	clone := w.create(options{Template: offline})
	w.contains(clone.get(sharedAddr), "allow_internet_access: false")
	w.equal(w.net.take(), "")
	w.create(options{Template: limited}).wantOnlyAllowed()

	named := allowOnly("allowed.test")
	named.Template = offline
	w.create(named).wantOnlyAllowed()

	// The SDKs open it only when their caller says so.
	const script = `
import sys, e2b, skerry
for ask in {}, {"allow_internet_access": True}:
    with e2b.Sandbox.create(sys.argv[1], **ask) as box:
        print(box.get_info().allow_internet_access)
with skerry.Sandbox(template=sys.argv[1]) as box:
    print(e2b.Sandbox.get_info(box.id).allow_internet_access)`
	python := filepath.Join(sdks, "venv", "bin", "python")
	source := filepath.Join(repo, "sdk", "python", "src")
	w.equal(w.exec("env", "PYTHONPATH="+source, python, "-B", "-c", script, offline), "False\nTrue\nFalse\n")

	open := w.create(options{})
	w.refused(open.Rollback(w.Context(), offline), http.StatusConflict, "may reach more")
	open.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	w.check(open.Rollback(w.Context(), limited))
}
