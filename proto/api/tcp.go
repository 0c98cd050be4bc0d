package api

import (
	"net/http"
	"net/url"
	"strconv"
)

// TCPPath is a WebSocket to a TCP server, which the sandbox's daemon dials. Its binary messages,
// taken together, are a stream of package tcpstream.
const TCPPath = "/tcp"

// SFTPProgram is a program that every sandbox has, whatever its image. It serves SFTP on its
// stdin and stdout.
const SFTPProgram = "skerry-sftp"

const maxHostLength = 253

// TCPQuery returns the parameters of TCPPath. An empty host stands for the sandbox itself.
func TCPQuery(host string, port int) url.Values {
	query := url.Values{"port": {strconv.Itoa(port)}}
	if host != "" {
		query.Set("host", host)
	}
	return query
}

// ParseTCPQuery undoes TCPQuery.
func ParseTCPQuery(query url.Values) (host string, port int, _ *Error) {
	number, err := strconv.ParseUint(query.Get("port"), 10, 16)
	if err != nil || number == 0 {
		return "", 0, Errorf(http.StatusBadRequest, "a port is from 1 to 65535, not %.20q", query.Get("port"))
	}
	host = query.Get("host")
	if len(host) > maxHostLength {
		return "", 0, Errorf(http.StatusBadRequest, "a host's name has at most %d characters", maxHostLength)
	}
	return host, int(number), nil
}
