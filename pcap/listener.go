package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture"
)

// listener is told what the reading of a file yields beside frames.
type listener interface {
	capture.Annotations
	// progress is told the size of each read from a regular file.
	progress(n int)
}

func (r *reading) Secrets(keyLog []byte) { r.layers.tls.keys.Add(keyLog) }

func (r *reading) Dropped(frames uint64) { r.omit(droppedFrames, frames) }

func (r *reading) OtherRecord() { r.otherRecords++ }

func (r *reading) progress(n int) {
	if r.done += int64(n); r.options.Progress != nil {
		r.options.Progress(r.done, r.total)
	}
}

// secretsOnly keeps a first look at a file from counting anything that the reading will count.
type secretsOnly struct{ listener }

func (secretsOnly) Dropped(uint64) {}

func (secretsOnly) OtherRecord() {}

func (secretsOnly) progress(int) {}
