// Package gitsync copies a git repository to a sandbox, and brings what was done to it back as a branch.
// The git program does the work on both sides: here through git.go, and there through guest.sh.
//
// Going out, one commit, the manifest, describes the repository with its uncommitted changes
// (manifest.go). The sandbox is sent those of its objects that it lacks (send.go).
//
// Coming back (fetch.go), the sandbox is hostile, and gets to name only a commit and a tree. Its pack
// is checked in a repository of its own (quarantine.go). Its commits are put on top of the user's
// uncommitted changes (rewrite.go), without the changes that git would run or obey on the host
// (screen.go, sensitive.go). Only then do objects enter the user's repository, with one new branch.
package gitsync
