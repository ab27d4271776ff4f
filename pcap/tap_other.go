//go:build !linux

package pcap

import "errors"

func openTap(string) (tap, error) {
	return nil, errors.New("live capture works only on Linux: pipe tcpdump -U -w - into standard input instead")
}
