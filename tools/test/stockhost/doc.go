// Package stockhost tests the .deb on Debian with systemd and cgroup v2, in a machine that QEMU
// emulates. Run it with `make test-host`.
package stockhost
