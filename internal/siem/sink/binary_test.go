//go:build real && linux

package sink

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mqttwarden/mqttwarden/internal/dev/testbed"
	"github.com/mqttwarden/mqttwarden/internal/siem/format"
)

// discardingBroker reads all that it is sent, and answers nothing.
func discardingBroker(t *testing.T) string {
	listener := testbed.Local.Listen(t, "127.0.0.1:0")
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				_, _ = io.Copy(io.Discard, conn)
				_ = conn.Close()
			}()
		}
	}()
	return listener.Addr().String()
}

func TestTheProxyStopsInTimeWhateverItsSinksDo(t *testing.T) {
	pipe, folder := filepath.Join(t.TempDir(), "pipe"), t.TempDir()
	require.NoError(t, syscall.Mkfifo(pipe, 0o600))
	silent := testbed.Local.Listen(t, "127.0.0.1:0").Addr().String()
	healthy := newWebhook(t)
	args := []string{"--spool", folder}
	for _, url := range []string{"file:" + pipe, "syslog+tls://" + silent, "http://" + silent, "syslog+tcp://" + testbed.FreeAddr(t), healthy.URL} {
		args = append(args, "--sink", url)
	}
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: discardingBroker(t), Args: args})
	provoke(t, proxy, 1, 30)

	second := testbed.Start(t, testbed.Binary(t), "proxy", "--listen", testbed.FreeAddr(t), "--upstream", silent, "--spool", folder, "--sink", healthy.URL)
	assert.Equal(t, 2, second.Wait())
	assert.Contains(t, second.Stderr(), "in use by another process")

	stopping := time.Now()
	assert.Len(t, proxy.Finish(), 30, "standard output is not folded")
	assert.Less(t, time.Since(stopping), 5*time.Second)
	assert.Equal(t, 4, strings.Count(proxy.Stderr(), "6 kept in the spool, 0 lost"))
	assert.Len(t, healthy.ids(), 5)
	assert.Equal(t, 25, healthy.sum(format.Folded))
}

func TestSIGHUPReopensAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	proxy := testbed.StartProxy(t, testbed.ProxyOptions{Upstream: discardingBroker(t), Args: []string{"--sink", "file:" + path}})
	provoke(t, proxy, 1, 1)
	testbed.Await(t, "the first line", func() bool { return readTree(t, path) != "" })
	require.NoError(t, os.Rename(path, path+".1"))
	proxy.Signal(syscall.SIGHUP)
	testbed.Await(t, "a new file", func() bool { return exists(path) })
	provoke(t, proxy, 1, 2)
	assert.Len(t, proxy.Finish(), 3)
	assert.Len(t, idsInFile(t, path+".1"), 1)
	assert.Len(t, idsInFile(t, path), 2)
}

func smallDisk(t *testing.T, size string) string {
	testbed.RequireRoot(t)
	disk := t.TempDir()
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size="+size); err != nil {
		testbed.Missing(t, "the right to mount a tmpfs")
	}
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
	return disk
}

func TestOnAFullDiskFindingsFollowTheirSinkToANewAddress(t *testing.T) {
	disk, moved := smallDisk(t, "64k"), downWebhook(t)
	set := open(t, Options{SpoolDir: disk, Sinks: sinks(downWebhook(t).URL + "?name=siem")})
	offer(set, 0, 20)
	require.ErrorContains(t, closeNow(set), "20 kept in the spool")
	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 64<<10), 0o600), syscall.ENOSPC)

	set = open(t, Options{SpoolDir: disk, Sinks: sinks(moved.URL + "?name=siem")})
	require.NoError(t, os.Remove(filler))
	require.ErrorContains(t, closeNow(set), "20 kept in the spool")

	// With no name, only a label that has the new address leads to them.
	moved.down.Store(false)
	require.NoError(t, drain(t, open(t, Options{SpoolDir: disk, Sinks: sinks(moved.URL)})))
	assert.Equal(t, ids(0, 20), moved.distinctIDs())
}

func TestAFullDiskLosesNothingWhileTheQueueHasRoom(t *testing.T) {
	r, disk := downWebhook(t), smallDisk(t, "64k")
	set := open(t, Options{SpoolDir: disk, Sinks: sinks(r.URL + "?queue=256KiB")})
	offer(set, 0, 2000)
	r.down.Store(false)
	lost := int(undelivered(t, drain(t, set)).Lost)
	assert.Len(t, r.distinctIDs(), 2000-lost)
	assert.Greater(t, 2000-lost, 700, "more than the disk holds")
	assert.Equal(t, lost, r.sum(format.Loss))
}
