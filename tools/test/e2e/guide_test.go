//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/certs/certstest"
	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/proto/api"
)

// follow runs the commands of one section of the guide.
func (c *campus) follow(heading string) (output string) {
	c.Helper()
	guide, err := os.ReadFile(filepath.Join(repo, "docs", "deployment.md"))
	c.check(err)
	_, section, _ := strings.Cut(string(guide), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1)
	c.equal(len(blocks) > 0, true)
	for _, block := range blocks {
		began := time.Now()
		// The drill's bounds are for an idle machine, and this is no measure of speed.
		output += c.sh(strings.ReplaceAll(block[1], "--canaries 1", "--canaries 1 --interval 5m --limit 15s --within 90s"))
		c.Logf("%s: %.40q took %.0f s", heading, block[1], time.Since(began).Seconds())
	}
	return output
}

// voters returns how many of the federation's each region has.
func (c *campus) voters() map[string]int {
	var members []api.Member
	c.check(json.Unmarshal([]byte(c.sh("skerry member list --json")), &members))
	voters := map[string]int{}
	for _, m := range members {
		if m.Voter {
			voters[m.Region]++
		}
	}
	return voters
}

func TestDeploymentGuide(t *testing.T) {
	long(t)
	if os.Geteuid() != 0 {
		t.Skip("hosts need root")
	}
	t.Parallel()
	addresses := map[string]string{"gw-1": "10.0.9.1", "gw-2": "10.0.9.2"}
	s3 := s3test.StartBeside(t)
	for i, region := range []string{"fra", "sjc", "sin"} {
		s3.AddBucket("skerry-" + region)
		for n := 1; n <= 3; n++ {
			addresses[fmt.Sprint(region, "-", n)] = fmt.Sprintf("10.0.%d.%d", i+1, n)
		}
	}
	c := newCampus(world{t, &deployment{}}, addresses, "10.0.9.1 api.example.com\n10.0.9.2 second.example.com")

	// What the guide says that you need.
	ca := certstest.NewCA(t)
	leaf := ca.Issue(time.Hour, "*.example.com")
	for name, from := range map[string]string{"ca.pem": ca.File, "chain.pem": leaf.CertFile, "key.pem": leaf.KeyFile} {
		c.exec("cp", from, c.file(name))
	}
	environment := "SKERRY_RUNTIME=gvisor\nAWS_REGION=us-east-1\nAWS_ENDPOINT_URL=http://" + c.forward(s3.Address()) + "\n"
	for name, value := range s3test.Variables {
		environment += name + "=" + value + "\n"
	}
	c.check(os.WriteFile(c.file("environment"), []byte(environment), 0o600))
	c.sh(`ssh fra-1 'printf "SKERRY_RUNTIME=gvisor\nSKERRY_POOL=0\n" >/etc/skerry/environment'`)

	c.follow("One server")
	c.sh(`on_server() { ssh fra-1 ". /var/lib/skerry/env; $*"; }
		export running=$(on_server skerry sandbox create --timeout 1h) paused=$(on_server skerry sandbox create --timeout 1h)
		for id in $running $paused; do on_server skerry sandbox exec $id sh -c "'echo from $id >/dev/shm/note'"; done
		on_server skerry sandbox pause $paused`)

	c.follow("A private region")
	c.equal(c.voters(), "map[fra:3]")
	c.equal(s3.Count("skerry-fra", "snapshots/default/"), 1)
	c.equal(c.sh(`for p in fra-2/scheduler fra-2/node gw-1/gateway; do
		ssh ${p%/*} 'stat -c %U /proc/$(cat /var/lib/run/skerry-'${p#*/}')'; done`),
		"skerry-scheduler\nroot\nskerry-gateway")

	c.contains(c.follow("Several regions"), "PASS")
	c.equal(c.voters(), "map[fra:2 sin:1 sjc:2]")
	c.equal(s3.Count("skerry-sjc", "identity")+s3.Count("skerry-sin", "identity"), 2)

	// The first key and the first sandboxes, through the last gateway.
	c.sh(`export E2B_API_URL=https://second.example.com
		skerry sandbox resume $paused
		for id in $running $paused; do test "$(skerry sandbox exec $id cat /dev/shm/note)" = "from $id"; done`)

	// The first host leaves, role by role, and takes nothing with it.
	refusal, _ := c.try("skerry member remove fra-node-1")
	c.contains(refusal, "skerry node drain fra-node-1")
	c.sh(`skerry node drain fra-node-1
		for name in fra-node-1 gateway fra-scheduler-1; do skerry member remove $name; done
		for id in $running $paused; do test "$(skerry sandbox exec $id cat /dev/shm/note)" = "from $id"; done
		ssh fra-1 systemctl stop skerry`)
	refusal, _ = c.try("ssh fra-1 'set -a; . /etc/skerry/environment; timeout 80 skerry serve'")
	c.contains(refusal, "fra-node-1: this member has been removed",
		"gateway: this member has been removed", "fra-scheduler-1: this member has been removed")
	c.equal(c.voters(), "map[fra:2 sin:1 sjc:2]")
}
