// Package convoy lets small calls share one HTTP request while they come fast.
//
// A request of its own costs a call more than most handlers do: system calls, TLS
// records and wake-ups, at both ends. In a convoy, each call still reaches its handler
// with its own headers, and is answered as soon as that returns.
package convoy

import "net/http"

// Path is where a Transport expects Handler.
const Path = "/skerry.convoy.v1/calls"

const (
	maxCalls       = 64
	maxCallBytes   = 32 << 10 // a larger one travels alone
	maxAnswerBytes = 32 << 20
)

func flatten(header http.Header) [][]byte {
	pairs := make([][]byte, 0, 2*len(header))
	for name, values := range header {
		for _, value := range values {
			pairs = append(pairs, []byte(name), []byte(value))
		}
	}
	return pairs
}

func unflatten(pairs [][]byte) http.Header {
	header := make(http.Header, len(pairs)/2)
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		header.Add(string(pairs[0]), string(pairs[1]))
	}
	return header
}
