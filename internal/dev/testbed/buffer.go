package testbed

import (
	"strings"
	"sync"
)

// Buffer is an output that some goroutines write while others read it.
type Buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *Buffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

// AddLine writes a line and its end.
func (b *Buffer) AddLine(line string) { _, _ = b.Write([]byte(line + "\n")) }

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
