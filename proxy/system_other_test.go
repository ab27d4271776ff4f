//go:build !linux

package proxy

import "errors"

func visitInLoop(*relay, func())               { panic(errors.ErrUnsupported) }
func setLoopSendBuffer(*relay, int, int) error { return errors.ErrUnsupported }

func blockLoops(*Server) (resume func()) { return func() {} }
