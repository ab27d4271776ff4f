//go:build !unix

package proxy

func descriptorLimit() (descriptors int, bounded bool) { return 0, false }
