package settings

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/pflag"
)

const mask = "****"

var (
	secretName = regexp.MustCompile(`(^|-)(secret|token|password|key|hmac|headers?)$`)
	userInfo   = regexp.MustCompile(`^([a-zA-Z0-9+.-]+://)?.*@`)
)

// isList says that a flag takes several values, or one with commas.
func isList(flag *pflag.Flag) bool {
	_, isSlice := flag.Value.(pflag.SliceValue)
	return isSlice || flag.Value.Type() == "stringToString" || strings.Contains(flag.Value.Type(), ",") ||
		reflect.Indirect(reflect.ValueOf(flag.Value)).Kind() == reflect.Slice
}

// isPath goes by the word that a flag's usage has in backquotes.
func isPath(flag *pflag.Flag) bool {
	kind, _ := pflag.UnquoteUsage(flag)
	return kind == "FILE" || kind == "DIR" || kind == "PATH"
}

// split takes a list apart that was written as one text.
func split(flag *pflag.Flag, text string) []string {
	if !isList(flag) {
		return []string{text}
	}
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\n' })
}

// arguments turns what people write into what they would have given the flag.
// An empty value that the flag could not take gives none, and so stands for the default.
func arguments(flag *pflag.Flag, texts []string) (args []string, err error) {
	kind := flag.Value.Type()
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if text == "" && kind != "string" {
			continue
		}
		if strings.ContainsRune(text, utf8.RuneError) {
			return nil, errors.New("it is not UTF-8; save the file as that")
		}
		if text, err = plain(kind, text); err != nil {
			return nil, err
		}
		args = append(args, text)
	}
	if len(args) > 1 && kind != "stringArray" { // the one kind that takes no commas
		args = []string{strings.Join(args, ",")}
	}
	return args, nil
}

// plain checks a value of one of pflag's own types, whose errors are Go's.
func plain(kind, text string) (string, error) {
	switch kind {
	case "bool":
		switch strings.ToLower(text) {
		case "true", "yes", "on", "y", "1":
			return "true", nil
		case "false", "no", "off", "n", "0":
			return "false", nil
		}
		return "", fmt.Errorf("%.80q is neither true nor false", text)
	case "duration":
		if _, err := time.ParseDuration(text); err != nil {
			return "", fmt.Errorf("%.80q is not a time such as 90s, 5m or 48h", text)
		}
	case "int", "int32", "int64", "uint", "uint16", "uint32", "uint64":
		// To pflag, 010 is eight.
		n, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
		if errors.Is(err, strconv.ErrSyntax) {
			return "", fmt.Errorf("%.80q is not a whole number; write digits only", text)
		}
		if err != nil || n < 0 && kind[0] == 'u' {
			return "", fmt.Errorf("%.80q is out of range", text)
		}
		return strconv.FormatInt(n, 10), nil
	}
	return text, nil
}

// masked hides a secret, and what a URL says about its user.
func masked(flag *pflag.Flag, text string) string {
	if secretName.MatchString(flag.Name) && !isPath(flag) && text != "" {
		return mask
	}
	if strings.Contains(text, "://") || strings.HasSuffix(flag.Name, "proxy") {
		return userInfo.ReplaceAllString(text, "${1}"+mask+"@")
	}
	return text
}

// Current returns what a flag holds, fit to be shown.
func Current(flag *pflag.Flag) string {
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		return masked(flag, strings.Join(list.GetSlice(), ","))
	}
	return masked(flag, flag.Value.String())
}
