// Package osthread runs code that changes the state of its thread, such as its
// namespaces or cgroups, without that state leaking to other goroutines.
package osthread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Disposable runs fn on a thread that ends with it.
func Disposable(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread cannot end, and it stands for the whole process in
			// /proc and in memory accounting. Keep it locked, so that another is chosen.
			result <- Disposable(fn)
			runtime.UnlockOSThread()
			return
		}
		// Returning while locked ends the thread.
		result <- fn()
	}()
	return <-result
}
