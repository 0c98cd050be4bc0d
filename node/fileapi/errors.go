package fileapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"connectrpc.com/connect"
)

// Invalid returns an error that blames the request.
func Invalid(format string, args ...any) error {
	return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf(format, args...))
}

// IsADirectory is the error of a call that needs a file.
func IsADirectory(path string) error { return Invalid("%q is a directory", path) }

// InTheWay is the error of a call that has to make a directory where a file is.
func InTheWay(path string) error { return Invalid("%q exists and is not a directory", path) }

// CannotReplace is the error of a move of a directory onto a file.
func CannotReplace(dir, file string) error {
	return Invalid("directory %q cannot replace the file %q", dir, file)
}

// classify gives an error from the filesystem the code that clients branch on.
// It returns nil for nil.
func classify(err error) error {
	var errno syscall.Errno
	if connect.CodeOf(err) != connect.CodeUnknown || !errors.As(err, &errno) {
		return err
	}
	err = printable{err}
	switch errno {
	case syscall.ENOENT, syscall.ENOTDIR:
		return connect.NewError(connect.CodeNotFound, err)
	case syscall.EEXIST, syscall.ENOTEMPTY:
		return connect.NewError(connect.CodeAlreadyExists, err)
	case syscall.EISDIR, syscall.EINVAL, syscall.ENAMETOOLONG, syscall.ELOOP, syscall.EXDEV, syscall.EBUSY, syscall.ENXIO:
		return connect.NewError(connect.CodeInvalidArgument, err)
	case syscall.EACCES, syscall.EPERM, syscall.EROFS:
		return connect.NewError(connect.CodePermissionDenied, err)
	case syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG:
		return connect.NewError(connect.CodeResourceExhausted, err)
	default:
		return connect.NewError(connect.CodeInternal, err)
	}
}

// printable is an error that may quote a file name, which can hold any bytes.
type printable struct{ error }

func (p printable) Error() string { return ToText(p.error.Error()) }
func (p printable) Unwrap() error { return p.error }

// ToText makes s fit for a protobuf string.
func ToText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

var httpStatuses = map[connect.Code]int{
	connect.CodeInvalidArgument:   http.StatusBadRequest,
	connect.CodeUnauthenticated:   http.StatusUnauthorized,
	connect.CodePermissionDenied:  http.StatusForbidden,
	connect.CodeNotFound:          http.StatusNotFound,
	connect.CodeAlreadyExists:     http.StatusConflict,
	connect.CodeResourceExhausted: http.StatusInsufficientStorage,
}

// writeError answers a request to /files.
func writeError(w http.ResponseWriter, err error) {
	status, message := http.StatusInternalServerError, err.Error()
	if coded, ok := errors.AsType[*connect.Error](classify(err)); ok {
		message = coded.Message()
		if known, ok := httpStatuses[coded.Code()]; ok {
			status = known
		}
	}
	writeJSON(w, status, map[string]any{"code": status, "message": message})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client is gone
}
