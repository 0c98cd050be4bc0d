package settings

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// What checks a setting knows it only as a flag. These functions lead from its
// error back to the line or variable.

var flagInText = regexp.MustCompile(`(?:^|[^\w-])--([a-z][a-z0-9-]*)`)

// culprit returns the first of the values whose flag an error names, or else
// whose path it quotes. If there is none, it returns -1.
func culprit(err error, values []Value) int {
	for _, match := range flagInText.FindAllStringSubmatch(err.Error(), -1) {
		if i := slices.IndexFunc(values, func(v Value) bool { return v.Name == match[1] }); i >= 0 {
			return i
		}
	}
	words := strings.FieldsFunc(err.Error(), func(r rune) bool { return r == ' ' || r == ':' || r == '"' })
	return slices.IndexFunc(values, func(v Value) bool {
		return len(v.Args) == 1 && filepath.IsAbs(v.Args[0]) && slices.Contains(words, v.Args[0])
	})
}

// parts takes apart what errors.Join has joined.
func parts(err error) (all []error) {
	joined, ok := err.(interface{ Unwrap() []error }) //nolint:errorlint // a wrapper's words would be lost
	if err == nil {
		return nil
	}
	if !ok || errors.Join(joined.Unwrap()...).Error() != err.Error() {
		return []error{err}
	}
	for _, part := range joined.Unwrap() {
		all = append(all, parts(part)...)
	}
	return all
}

// Blame returns err, with the source before each part of it that is about one of the values.
func Blame(err error, values []Value) error {
	all := parts(err)
	for i, part := range all {
		if j := culprit(part, values); j >= 0 {
			all[i] = Problem{values[j].Source, part.Error()}
		}
	}
	return errors.Join(all...)
}

// Examine returns all that check finds wrong with some values. A check may stop
// at its first finding, so it is run again without the values that it has blamed.
func Examine(values []Value, check func([]Value) error) (problems []Problem) {
	var blamed []Value
	left := slices.Clone(values)
	for {
		earlier := blamed
		for _, err := range parts(check(left)) {
			problem := Problem{Message: err.Error()}
			if culprit(err, earlier) >= 0 {
				continue // it follows from leaving one out
			}
			if i := culprit(err, values); i >= 0 {
				problem.Source = values[i].Source
				blamed = append(blamed, values[i])
			}
			if !slices.Contains(problems, problem) {
				problems = append(problems, problem)
			}
		}
		if len(blamed) == len(earlier) {
			return problems
		}
		left = slices.DeleteFunc(left, func(v Value) bool {
			return slices.ContainsFunc(blamed, func(b Value) bool { return b.Name == v.Name })
		})
	}
}
