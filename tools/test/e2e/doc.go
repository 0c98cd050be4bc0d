// Package e2e tests bin/skerry as its users meet it: real processes, real
// sandboxes and the official SDKs. It needs root and the build tag e2e; `make
// e2e` runs it.
package e2e
