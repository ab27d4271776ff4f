//go:build !unix

package upgrade

import (
	"errors"
	"net"
	"os"
)

// Notify does nothing, since this system has no signal for an upgrade.
func Notify(chan<- os.Signal) {}

func socketPair() (net.Conn, *os.File, error) { return nil, nil, errors.ErrUnsupported }
