// Package thread runs code that changes what belongs to a thread: its namespaces or its credentials.
package thread

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"sbxd/internal/sys/descriptor"
)

// Disposable runs f on a thread that ends with it, so nothing that f changes reaches other goroutines.
func Disposable(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // unless it is unlocked, the thread ends with this goroutine
		if unix.Gettid() != unix.Getpid() {
			result <- f()
			return
		}
		// The main thread cannot end, and /proc/self shows its state. While we hold it, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		result <- Disposable(f)
	}()
	return <-result
}

// InNetwork runs f in a network namespace. Sockets that it opens stay there.
func InNetwork(namespace *os.File, f func() error) error {
	return Disposable(func() error {
		err := descriptor.Use(namespace, func(fd int) error { return unix.Setns(fd, unix.CLONE_NEWNET) })
		if err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// NewNetwork makes a network namespace, which lasts while the file is open or anything is in it.
func NewNetwork() (namespace *os.File, err error) {
	err = Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace (needs root, and CONFIG_NET_NS): %w", err)
		}
		namespace, err = os.Open("/proc/thread-self/ns/net")
		return err
	})
	return namespace, err
}
