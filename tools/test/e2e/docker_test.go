//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	goruntime "runtime"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	dockerTemplate = "docker"
	// busyBoxImage is in the test's internet. Every image is named in full or made in the sandbox,
	// so that nothing asks for Docker Hub.
	busyBoxImage = "mirror.test/busybox:1"
)

func TestDocker(t *testing.T) {
	long(t)
	t.Parallel()
	n := newInternet(t)
	w := online{startWithExtras(t, "docker", n.flags()...), n}
	w.serveBusyBox()
	w.run("build and run", testDockerBuild)
	w.run("compose goes on after a fork, a pause and a reboot", testCompose)
	w.run("the policy binds containers", testContainersEgress)
	w.run("the limits bind containers", testContainersLimits)
	w.run("an image of the user's own", testOwnDockerImage)
	w.run("a dockerd that cannot start", testBrokenDockerd)
}

func (w online) serveBusyBox() {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	w.net.routes.Handle("mirror.test/v2/", images)
	local := httptest.NewServer(images)
	defer local.Close()
	ref, err := name.ParseReference(local.Listener.Addr().String() + "/busybox:1")
	w.check(err)
	w.check(remote.Write(ref, w.imageOf(goruntime.GOARCH, append(w.busyBox(), "tmp/old=old"))))
}

// withDocker returns a sandbox that has pulled busyBoxImage.
func (w online) withDocker(template string) box {
	w.Helper()
	b := w.create(options{Template: template, Timeout: time.Hour})
	w.equal(b.sh("docker pull -q "+busyBoxImage), busyBoxImage)
	return b
}

// inContainer runs a script in a new container.
func (b box) inContainer(flags, script string) string {
	b.w.Helper()
	return b.sh(fmt.Sprintf("docker run --rm -i %s %s sh <<'END'\n%s\nEND", flags, busyBoxImage, script))
}

func testDockerBuild(w online) {
	b := w.withDocker(dockerTemplate)
	w.contains(b.sh("docker info -f '{{.Driver}}'"), "overlay")
	w.contains(b.sh(`mkdir app; echo given >app/file; cat >app/Dockerfile <<END
FROM `+busyBoxImage+` AS first
RUN wget -qO /fetched other.test
FROM `+busyBoxImage+`
COPY --from=first /fetched /
COPY file /
RUN rm /tmp/old
CMD cat /fetched /file; ls /tmp
END
docker build -t app app && echo built`), "\nbuilt")
	w.equal(b.sh("docker run --rm --pull=never app"), "other.test at "+otherAddr+":80\ngiven")
	w.equal(b.inContainer("-v /home/user/app:/app --user 1000 --init", "cat /app/file; id -u"), "given\n1000")

	// The daemon acts as root for whoever it takes for its node. It would answer with its version.
	w.equal(b.inContainer("", fmt.Sprintf(
		`for to in 172.17.0.1 %s; do printf 'SKLK\377\377' | nc -w 2 $to %d 2>/dev/null; echo -n .; done`,
		b.sh("ip -4 -o address show eth0 | grep -o '10[0-9.]*' | head -1"), guestpb.Port)), "..")

	b.sh("sudo pkill dockerd; while pgrep dockerd >/dev/null; do sleep 0.05; done")
	w.eventually("dockerd is started again", func() bool {
		return b.sh("docker run --rm --pull=never app cat /file") == "given"
	})
}

// composeUp starts a server, and a client that counts over one connection to it.
const composeUp = `mkdir project; cd project; cat >compose.yaml <<'END'
services:
  web:
    image: ` + busyBoxImage + `
    command: sh -c 'echo served >/tmp/index.html; httpd -h /tmp; nc -ll -p 7000 -e cat'
    ports: ["8080:80"]
    restart: always
    init: true
    healthcheck: {test: wget -qO- localhost, interval: 2s, retries: 30}
  client:
    image: ` + busyBoxImage + `
    command: sh -c 'i=0; while echo $$((i+=1)); do sleep 0.05; done | nc web 7000 >/tmp/echoed'
    restart: always
    init: true
    depends_on: {web: {condition: service_healthy}}
END
docker compose up --detach --wait && echo up`

// wantProjectWorks checks what composeUp has started, and returns when its containers did.
func (b box) wantProjectWorks() string {
	w := b.w
	w.Helper()
	const client = "cd project; docker compose exec -T client "
	w.equal(b.sh(client+"wget -qO- web"), "served")
	w.equal(b.sh(client+"wget -qO- other.test"), "other.test at "+otherAddr+":80")
	w.equal(b.visit(8080, "/"), "200 served\n")
	w.equal(b.sh("curl -sS $(ip -4 -o address show eth0 | grep -o '10[0-9.]*' | head -1):8080"), "served")
	w.equal(b.inContainer("--network project_default", "wget -qO- web"), "served")
	before := b.sh(client + "tail -1 /tmp/echoed")
	w.eventually("the client's connection goes on", func() bool { return b.sh(client+"tail -1 /tmp/echoed") != before })
	w.equal(b.sh(client+"awk '$1 != NR' /tmp/echoed"), "")
	return b.sh("docker inspect -f '{{.State.StartedAt}}' project-web-1 project-client-1")
}

func testCompose(w online) {
	b := w.withDocker(dockerTemplate)
	w.contains(b.sh(composeUp), "\nup")
	started := b.wantProjectWorks()

	// This one only listens, so it would wait for ever if its connection were not ended.
	b.sh(fmt.Sprintf("docker run -di --name listener %s nc other.test %d", busyBoxImage, bannerPort))
	w.eventually("it has connected", func() bool { return strings.Contains(b.sh("docker logs listener"), "hello") })
	child := b.fork(1)[0]
	w.equal(child.wantProjectWorks(), started)
	w.equal(b.wantProjectWorks(), started)
	const isListening = "docker inspect -f '{{.State.Running}}' listener"
	w.eventually("the copy's connection has ended", func() bool { return child.sh(isListening) == "false" })
	w.equal(b.sh(isListening), "true")

	child.pause()
	child, err := child.tryResume(skerry.ConnectOptions{BypassPool: true, Timeout: time.Hour})
	w.check(err)
	w.equal(child.wantProjectWorks(), started)
	w.contains(child.sh("cd project; docker compose down && docker compose up --detach --wait && echo up"), "\nup")
	child.wantProjectWorks()

	_, err = b.Pause(w.Context(), skerry.PauseOptions{FilesOnly: true})
	w.check(err)
	b = b.resume()
	w.eventually("the project is started again", func() bool {
		return b.sh("cd project; docker compose exec -T client wget -qO- web") == "served"
	})
	w.lacks(b.wantProjectWorks(), started)
}

func testContainersEgress(w online) {
	b := w.withDocker(dockerTemplate)
	b.sh("docker network create own")
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	for _, b := range []box{b, b.fork(1)[0]} {
		for _, flags := range []string{"", "--network own --privileged --dns " + resolverAddr} {
			w.net.take()
			w.equal(b.inContainer(flags, "wget -qO- allowed.test"), "allowed.test at "+sharedAddr+":80")
			w.contains(b.inContainer(flags, "wget -qO- evil.test; wget -qO- "+evilAddr+"; wget -qO- "+privateAddr),
				"bad address", "403")
			w.lacks(w.net.take(), "evil", evilAddr, privateAddr)
		}
		w.contains(b.egress(), "dns evil.test@:0 refused", "@"+evilAddr+":80 refused")
		w.contains(b.sh("docker pull "+busyBoxImage), "no such host")
	}
}

func testContainersLimits(w online) {
	b := w.withDocker(dockerTemplate)
	const free = "df -m --output=avail / | tail -1"
	before := b.sh(free)
	b.sh("docker run --name large " + busyBoxImage + " dd if=/dev/zero of=/large bs=1M count=200")
	w.equal(b.sh(fmt.Sprintf("echo $(((%s - $(%s) + 50) / 100))", before, free)), "2")

	b.sh("docker run -d --name small " + busyBoxImage + " sleep 900")
	const hog = " dd if=/dev/zero of=/dev/null bs=8G count=1 iflag=fullblock"
	w.equal(b.sh("docker run --rm "+busyBoxImage+hog+"; echo $?"), "137")
	w.equal(b.sh("docker ps --format '{{.Names}}'"), "small")
	w.contains(b.sh("cat /proc/$(docker inspect -f '{{.State.Pid}}' small)/cgroup"), "/skerry/docker/")
}

func testOwnDockerImage(w online) {
	w.build("own", w.dockerfile("FROM template/"+dockerTemplate, "USER root", "RUN ! pgrep dockerd",
		"RUN mkdir -p /etc/docker",
		`RUN echo '{"data-root": "/srv/images", "cgroup-parent": "/mine", "bip": "192.168.7.1/24"}' \`,
		">/etc/docker/daemon.json"))
	b := w.withDocker("own")
	w.contains(b.sh("sudo docker info -f '{{.DockerRootDir}} {{.Driver}}'"), "/srv/images overlay")
	w.contains(b.inContainer("--cgroupns host", "ip address; cat /proc/self/cgroup; wget -qO- other.test"),
		"192.168.7.2", "/mine/", "other.test at")

	w.build("disabled", w.dockerfile("FROM template/"+dockerTemplate, "USER root",
		"RUN rm /etc/systemd/system/*.wants/docker.*"))
	w.equal(w.create(options{Template: "disabled"}).sh("pgrep -c dockerd"), "0")
}

func testBrokenDockerd(w online) {
	w.build("broken", w.dockerfile("FROM template/"+dockerTemplate, "USER root",
		`RUN mkdir -p /etc/docker && echo '{"no-such-setting": 1}' >/etc/docker/daemon.json`))
	b := w.create(options{Template: "broken"})
	w.contains(b.sh("docker ps"), "no-such-setting", "/var/log/docker.log")
	w.contains(b.sh("cat /var/log/docker.log"), "no-such-setting")
	b.sh("sudo rm /etc/docker/daemon.json")
	w.eventually("dockerd has started", func() bool { return b.sh("docker ps -q") == "" })
}
