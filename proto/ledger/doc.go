// Package ledger has no code. Its test compares the protobuf files with testdata/fields.txt,
// which lists every field, value of an enum and method that a release has ever had.
package ledger
