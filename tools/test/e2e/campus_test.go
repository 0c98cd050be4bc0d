//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"skerry.dev/skerry/node/host/netns"
)

// A campus is hosts on one network with no route out. Each has network and mount namespaces
// of its own, the release's tarball in /usr/local, and its own /etc and /var/lib. The
// scripts in hosts/ stand in for ssh, scp and systemctl.
type campus struct {
	world
	root     string
	backbone *netns.Namespace // the operator's
	hosts    []string
}

const operator = "operator"

var operatorAddr = netip.MustParseAddr("10.0.0.1")

// newCampus takes each host's address. names is for every /etc/hosts.
func newCampus(w world, addresses map[string]string, names string) *campus {
	c := &campus{world: w, root: w.TempDir()}
	tarballs, _ := filepath.Glob(filepath.Join(repo, "dist", "*-"+goruntime.GOARCH+".tar.gz"))
	if len(tarballs) != 1 {
		w.Fatalf("dist has %q; run `make dist`", tarballs)
	}
	w.exec("sh", "-ec", `cd "$0"; mkdir -m 755 local hosts
		tar -xf "$1" -C local --strip-components=1; cp -r "$2" local/sbin`,
		c.root, tarballs[0], filepath.Join(repo, "tools", "test", "e2e", "hosts"))

	var err error
	c.backbone, err = netns.New()
	w.check(err)
	w.Cleanup(func() { c.backbone.Close() })
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = "backbone"
	bridge.HardwareAddr = []byte{0x02, 0, 0, 0, 0, 1}
	w.check(c.backbone.Do(func() error {
		if err := netlink.LinkAdd(bridge); err != nil {
			return err
		}
		return netns.Configure(bridge.Name, netip.PrefixFrom(operatorAddr, 16))
	}))
	c.addHost(operator, c.backbone, names)
	for name, address := range addresses {
		ns, err := netns.New()
		w.check(err)
		w.Cleanup(func() { ns.Close() })
		own := netns.End{Namespace: ns, Name: "eth0", Addr: netip.PrefixFrom(netip.MustParseAddr(address), 16)}
		w.check(netns.Join(netns.End{Namespace: c.backbone, Name: name}, own, 1500))
		w.check(c.backbone.Do(func() error {
			link, err := netlink.LinkByName(name)
			if err != nil {
				return err
			}
			return netlink.LinkSetMaster(link, bridge)
		}))
		c.addHost(name, ns, names)
	}
	w.Cleanup(c.shutDown)
	return c
}

func (c *campus) addHost(name string, ns *netns.Namespace, names string) {
	holder := exec.Command("nsenter", "--net="+ns.Path(), "unshare", "--mount", "sh", "-ec", `
		mkdir -p "$0/$1"; cd "$0/$1"; umask 022
		mkdir -p etc/skerry var/log var/run var/hosts var/skerry-assets/image var/skerry-assets/kernel
		mkdir -m 711 var/skerry
		cp -a /etc/alternatives /etc/ld.so.cache etc; touch etc/skerry/environment
		printf '127.0.0.1 localhost\n%s\n' "$3" >etc/hosts
		printf 'root:x:0:0::/:\nskerry-gateway:x:901:901::/:\nskerry-scheduler:x:902:902::/:\n' >etc/passwd
		printf 'root:x:0:\nskerry-gateway:x:901:\nskerry-scheduler:x:902:\n' >etc/group
		for part in image kernel; do mount --bind "$2/$part/" "var/skerry-assets/$part"; done
		mount --bind ../hosts var/hosts; mount --rbind var /var/lib; mount --bind ../local /usr/local; mount --bind etc /etc
		echo ready; exec cat`,
		c.root, name, filepath.Join(repo, "lib", "skerry"), names)
	holder.Stderr = os.Stderr
	stdin, err := holder.StdinPipe()
	c.check(err)
	stdout, err := holder.StdoutPipe()
	c.check(err)
	c.check(holder.Start())
	c.Cleanup(func() {
		stdin.Close()
		_ = holder.Wait()
	})
	_, err = bufio.NewReader(stdout).ReadString('\n')
	c.check(err)
	c.check(os.WriteFile(filepath.Join(c.root, "hosts", name), []byte(strconv.Itoa(holder.Process.Pid)), 0o644))
	c.hosts = append(c.hosts, name)
}

// file is where the test finds one that the operator has in their working directory.
func (c *campus) file(name string) string { return filepath.Join(c.root, operator, "var", name) }

// try runs a script as the operator. Its variables and functions are there for the next.
func (c *campus) try(script string) (string, error) {
	holder, err := os.ReadFile(filepath.Join(c.root, "hosts", operator))
	c.check(err)
	ctx, cancel := context.WithTimeout(context.Background(), 4*waitLimit)
	defer cancel()
	// A PID namespace would end the hosts' services too, so a script that hangs is ended by its group.
	output, err := exec.CommandContext(ctx, "nsenter", "--target", string(holder), "--mount", "--net",
		"env", "-i", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"SSL_CERT_FILE=/var/lib/ca.pem", "HOME=/var/lib",
		"timeout", fmt.Sprint((3 * waitLimit).Seconds()), "bash", "-euo", "pipefail", "-c",
		"cd /var/lib; touch session; . ./session; trap '{ export -p; declare -f; } >session' EXIT\n"+script).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (c *campus) sh(script string) string {
	c.Helper()
	output, err := c.try(script)
	if err != nil {
		c.Fatalf("%s\n%v:\n%s", script, err, output)
	}
	return output
}

// forward offers a port of the test's own to the hosts, and returns its address there.
func (c *campus) forward(to string) string {
	return forwardFrom(c.T, c.backbone, netip.AddrPortFrom(operatorAddr, 0).String(), to)
}

func (c *campus) shutDown() {
	for _, host := range c.hosts {
		logs, _ := filepath.Glob(filepath.Join(c.root, host, "var", "log", "*"))
		for _, path := range logs {
			text, _ := os.ReadFile(path)
			if i := strings.Index(string(text), "panic"); i >= 0 {
				c.Errorf("%s has %.4000s", path, text[i:])
			} else if c.Failed() {
				c.Logf("the end of %s on %s:\n%s", filepath.Base(path), host, text[max(0, len(text)-2500):])
			}
		}
	}
	// Killed, since a stop would wait for others that are stopping too.
	output, err := c.try(`for host in $(ls /var/lib/hosts); do
		ssh $host 'for unit in $(ls /var/lib/run); do systemctl kill $unit; done
			! test -e /var/lib/skerry/node/host || skerry node purge'
	done`)
	if err != nil {
		c.Errorf("shutting down: %v\n%s", err, output)
	}
}
