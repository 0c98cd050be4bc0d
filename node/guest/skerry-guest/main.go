// Command skerry-guest is the first process of a sandbox. It serves its node
// until the sandbox is destroyed.
package main

import (
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"skerry.dev/skerry/node/guest"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/boot"
	"skerry.dev/skerry/node/guest/changes"
	"skerry.dev/skerry/node/guest/docker"
	"skerry.dev/skerry/node/guest/edits"
	"skerry.dev/skerry/node/guest/heap"
	"skerry.dev/skerry/node/guest/mounter"
	"skerry.dev/skerry/node/guest/sftpserver"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/node/guest/steps"
	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/volumepb"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("skerry-guest: ")
	if os.Args[0] == mounter.Name {
		runtime.GOMAXPROCS(1)
		mounter.Run(func() (net.Listener, error) { return listen(os.Getenv(guestpb.InitVariable) != "", volumepb.Port) })
		return
	}
	if os.Args[0] == api.SFTPProgram {
		if err := sftpserver.Run(); err != nil {
			log.Fatal(err)
		}
		return
	}
	log.Fatal(run())
}

func run() error {
	if os.Getpid() != 1 {
		return errors.New("this program runs only as the first process of a sandbox")
	}
	// Every sandbox pays for our threads, and waking a second thread
	// costs more under gVisor than most requests do.
	runtime.GOMAXPROCS(1)
	heap.Govern()
	syscall.Umask(0o022)
	// A stray signal must not end the sandbox. Children would inherit ignored
	// signals, so these are caught and dropped instead.
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGPIPE, syscall.SIGTERM)

	isVM := os.Getenv(guestpb.InitVariable) != ""
	setUp := boot.FindLayers
	if isVM {
		setUp = boot.Run
	}
	layers, err := setUp()
	if err != nil {
		return err
	}
	// Images leave this to their init or to Docker, and fusermount cannot unmount without it.
	_ = os.Symlink("../proc/self/mounts", "/etc/mtab") // the image may have its own
	root, err := boot.OpenDirectory("/")
	if err != nil {
		return err
	}
	cgroups, err := spawn.MountCgroups("/sys/fs/cgroup")
	if err != nil {
		return err
	}
	spawner := spawn.New(cgroups)
	dockerd := &docker.Service{Spawner: spawner, MountDisk: layers.MountDisk}
	handler, err := guest.NewHandler(guest.Config{
		Accounts: account.NewDatabase("/etc"),
		Spawner:  spawner,
		Kernel:   kernel{disk: layers.Disk},
		Changes:  changes.New(root, layers.Image),
		Edits:    edits.New("/", root, layers.Image),
		Layers:   &steps.Layers{Root: root, Image: layers.Image, IsMoved: layers.IsMoved},

		StartServices: dockerd.Start,
	})
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("/", handler)
	routes.HandleFunc("POST "+volumepb.StartPath, mounter.Start)
	transports, err := listenForNode(isVM)
	if err != nil {
		return err
	}
	// There are no timeouts: the only client is the node, which keeps idle
	// connections ready, and link bounds how many there are.
	server := &http.Server{Handler: routes, MaxHeaderBytes: guestpb.MaxHeaderBytes}
	return server.Serve(link.NewListener(transports))
}
