package sshserver

import (
	"io"
	"net"
)

// Pipes returns a connection that reads from in and writes to out. Closing it ends a Read, which
// closing a process's stdin would not.
func Pipes(in io.Reader, out io.Writer) net.Conn {
	ours, theirs := net.Pipe()
	go func() {
		_, _ = io.Copy(theirs, in)
		theirs.Close()
	}()
	go func() {
		_, _ = io.Copy(out, theirs)
		theirs.Close()
	}()
	return ours
}
