//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// strayAttempts counts what this namespace has tried to send to another host, or to a
// resolver on loopback that is not there.
func strayAttempts(t *testing.T) (count int) {
	v4, err := os.ReadFile("/proc/self/net/snmp")
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(v4), "\n")
	for i := 0; i+1 < len(lines); i += 2 {
		for j, name := range strings.Fields(lines[i]) {
			if name == "OutNoRoutes" || name == "NoPorts" {
				n, _ := strconv.Atoi(strings.Fields(lines[i+1])[j])
				count += n
			}
		}
	}
	v6, _ := os.ReadFile("/proc/self/net/snmp6") // the host may have no IPv6
	for _, match := range regexp.MustCompile(`(?:OutNoRoutes|NoPorts)\s+(\d+)`).FindAllSubmatch(v6, -1) {
		n, _ := strconv.Atoi(string(match[1]))
		count += n
	}
	return count
}

// This is not parallel, since it has to be alone in the tests' namespace.
func TestARegionAloneContactsNothing(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("sandboxes need root")
	}
	config := filepath.Join(t.TempDir(), "skerry.yaml")
	text := "\ufeffregion: NO\r\npool: \"0\"\r\ninternal: " + freePorts(t, 6) + "\r\ngateway:\r\n  listen: 127.0.0.1:0\r\n"
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	before := strayAttempts(t)
	w := startDeployment(t, "serve", "--config="+config)
	w.contains(w.skerry("config", "check", "--config="+config), "is in order")

	tenant, _ := w.newKey("--tenant=acme")
	_, err := tenant.client.CreateSecret(w.Context(), api.NewSecret{Name: "secret", Value: "x"})
	w.check(err)
	_, err = tenant.client.CreateVolume(w.Context(), api.NewVolume{Name: "volume"})
	w.check(err)
	b := tenant.create(durable(""))
	w.equal(b.Region, "no")
	b.sh("echo kept >file")
	b.pause()
	w.equal(b.resume().fork(1)[0].sh("cat file"), "kept")
	w.skerry("status")
	w.equal(strayAttempts(t), before)

	// The count would have shown it. This is an address of the tests' own internet, which is not up.
	_, err = net.Dial("udp", resolverAddr+":53")
	w.equal(err != nil && strayAttempts(t) > before, true)
}

// testPrivateRegion reserves fra while another tenant has all kinds of things there.
func testPrivateRegion(w world) {
	acme, _ := w.newKey("--tenant=acme")
	globex, _ := w.newKey("--tenant=globex")
	_, err := globex.client.CreateSecret(w.Context(), api.NewSecret{Name: "globex-secret", Value: "x"})
	w.check(err)
	stays := acme.create(options{Location: paris, Timeout: time.Hour})
	moves := globex.create(options{Location: paris, Timeout: time.Hour})
	moves.sh("echo kept >file")
	snapshot, err := moves.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.check(err)
	guarded := globex.create(durable(seattle))
	w.equal(stays.Region+" "+moves.Region+" "+guarded.Durability.Standby, "fra fra fra")

	w.contains(w.skerry("region", "reserve", "FRA", "--tenants=acme", "--detach"), "globex")
	w.Cleanup(func() { w.skerry("region", "release", "fra") })
	w.eventually("the other tenant's sandbox has moved", func() bool { return moves.info().Region == "sjc" })
	w.equal(moves.sh("cat file"), "kept")
	guarded.awaitStandby("sin")

	// The snapshot cannot move, and is kept until its owner lets go.
	w.eventually("only the snapshot is left", func() bool {
		fra := w.region("fra")
		return len(fra.Stuck) == 1 && strings.Contains(fra.Stuck[snapshot.SnapshotID], "globex has a snapshot")
	})
	_, err = globex.tryCreate(options{Template: snapshot.SnapshotID})
	w.refused(err, http.StatusBadRequest, "a reservation")
	w.check(globex.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID))
	w.lacks(w.skerry("region", "reserve", "fra", "--tenants=acme"), "globex")
	w.eventually("fra's scheduler has forgotten it", func() bool {
		directory, err := os.ReadFile(filepath.Join(w.dir, "fra-scheduler-1", "directory"))
		return err == nil && !strings.Contains(string(directory), "globex") && strings.Contains(string(directory), "acme")
	})
	w.eventually("fra's store has nothing of it", func() bool {
		return !slices.ContainsFunc(w.inStore("fra"), func(path string) bool { return strings.Contains(path, "globex") })
	})

	regions, err := globex.client.Regions(w.Context())
	w.check(err)
	w.lacks(fmt.Sprint(regions), "fra")
	w.equal(globex.create(options{Location: paris}).Region, "sjc")
	_, err = moves.Migrate(w.Context(), "fra")
	w.refused(err, http.StatusBadRequest, "the regions are sin, sjc")
	w.equal(moves.sh("cat file"), "kept") // its ID still starts with fra

	// Its own tenant uses it like any other, and a gateway that is new to a sandbox finds it there.
	w.equal(stays.info().Region, "fra")
	own := acme.create(durable(seattle))
	w.equal(own.Durability.Standby, "fra")
	own.sh("echo mine >file")
	_, err = own.Migrate(w.Context(), "fra")
	w.check(err)
	w.restart("gateway")
	w.equal(own.awaitAnswer("cat file"), "mine")
	w.equal(own.info().Region, "fra")
}
