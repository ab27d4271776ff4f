package testbed

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
)

// Main runs f as a test is run, for a program: it logs to standard error, and cleans up when f
// returns or fails, or on an interrupt. It reports whether f succeeded.
func Main(f func(T)) bool {
	interrupt := make(chan os.Signal, 1)
	signal.Notify(interrupt, os.Interrupt, syscall.SIGTERM)
	s := &scope{}
	select {
	case <-run(func() { f(s) }):
	case <-interrupt:
		s.close()
		os.Exit(1)
	}
	s.close()
	signal.Stop(interrupt)
	return !s.Failed()
}

type scope struct {
	mu       sync.Mutex
	cleanups []func()
	failed   atomic.Bool
}

// run gives f a goroutine of its own, which Fatalf may end.
func run(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func (s *scope) close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for i := range cleanups {
		<-run(cleanups[len(cleanups)-1-i])
	}
}

func (s *scope) Helper()      {}
func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "mqttwarden-")
	check(s, err)
	s.Cleanup(func() { check(s, os.RemoveAll(dir)) })
	return dir
}

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed.Store(true)
	runtime.Goexit()
}

// Skipf fails: a program that could not do its job has not succeeded.
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }
