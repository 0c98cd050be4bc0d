//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/tools/test/need"
)

func TestRcloneMountsABucket(t *testing.T) {
	long(t)
	need.Micromamba(t)
	rclone := filepath.Join(repo, ".tools", "rclone", "bin", "rclone")
	need.Built(t, rclone, "rclone")
	t.Parallel()
	const bucketPort = 9000
	service, n := s3test.StartBeside(t), newInternet(t)
	n.forward(bucketPort, service.Address())
	w := startWorld(t, n.flags("--regions=1", "--schedulers=1", "--pool=0")...)
	endpoint := fmt.Sprint("http://allowed.test:", bucketPort)
	key, secret := s3test.Variables["AWS_ACCESS_KEY_ID"], s3test.Variables["AWS_SECRET_ACCESS_KEY"]

	b := w.create(options{Template: "base"})
	program, err := os.Open(rclone)
	w.check(err)
	defer program.Close()
	w.equal(b.upload("rclone", program), http.StatusOK)
	b.sh("sudo install rclone /usr/local/bin && rm rclone")
	withRclone := b.snapshot()

	const config = "[s3]\ntype=s3\nprovider=SeaweedFS\nendpoint=%s\naccess_key_id=%s\nsecret_access_key=%s\n"
	w.equal(b.upload("conf", strings.NewReader(fmt.Sprintf(config, endpoint, key, secret))), http.StatusOK)
	const mount = "rclone mount --config conf --daemon --allow-other --dir-cache-time 0 s3:skerry "
	b.sh("mkdir mine roots && head -c 8M /dev/urandom >large")
	b.sh(mount + "mine --vfs-cache-mode writes --vfs-write-back 0")
	b.sh("sudo " + mount + "roots")
	wantBoth := func(b box, name string) {
		b.sh("echo " + name + " >mine/" + name + " && cp large roots/large-" + name)
		b.awaitAnswer("grep " + name + " roots/" + name + " && sudo cmp large mine/large-" + name)
	}
	wantBoth(b, "by-user")
	w.equal(service.Count("skerry", "large-by-user"), 1)

	// Each copy has the mounts, and makes connections of its own.
	child := b.fork(1)[0]
	wantBoth(child, "by-child")
	b.pause()
	b = b.resume()
	wantBoth(b, "resumed")
	w.equal(b.sh("mkdir mine/dir && mv mine/by-child mine/dir && rm mine/large-* && cat roots/dir/*"), "by-child")

	b.sh("fusermount3 -u mine && sudo umount roots")
	b.awaitAnswer("! pgrep rclone && echo ended")

	python := filepath.Join(repo, ".tools", "frameworks", "openai", "bin", "python")
	w.equal(w.exec(python, "-B", "probes/bucket.py", withRclone.SnapshotID, endpoint, key, secret), "by-user\n")
	w.equal(child.awaitAnswer("cat roots/by-agent"), "agent")
}

// forward has every address of the internet lead to a server on loopback.
func (n *internet) forward(port int, to string) {
	n.serveTCP(port, func(client net.Conn) { forwardConnection(client, to) })
}
