//go:build !linux

package capture

import "errors"

// OpenTap fails on this system.
func OpenTap(string) (Tap, error) {
	return nil, errors.New("live capture works only on Linux: pipe tcpdump -U -w - into standard input instead")
}
