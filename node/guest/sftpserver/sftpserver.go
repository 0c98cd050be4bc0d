// Package sftpserver is the daemon's program when that runs as api.SFTPProgram. It is then a
// command like any other, with its user's rights, so an image needs nothing for scp and sftp.
package sftpserver

import (
	"io"
	"os"

	"github.com/pkg/sftp"
)

// maxRead is the most that OpenSSH takes in one message, less room for its header.
const maxRead = 255 << 10

// Run serves stdin and stdout, until stdin ends.
func Run() error {
	stdio := struct {
		io.ReadCloser
		io.Writer
	}{os.Stdin, os.Stdout}
	server, err := sftp.NewServer(stdio, sftp.WithMaxTxPacket(maxRead))
	if err != nil {
		return err
	}
	return server.Serve()
}
