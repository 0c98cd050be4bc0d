// Package conventions tests the rules of CONTRIBUTING.md that the linter cannot hold: which
// package may import which, how large a type may grow, and what an if statement's header may do.
package conventions
