package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture"
)

// annotations passes on what a pcapng holds beside frames.
type annotations struct{ a *Analyzer }

func (n annotations) Secrets(keyLog []byte) { n.a.layers.tls.keys.Add(keyLog) }

func (n annotations) Dropped(frames uint64) { n.a.omit(droppedFrames, frames) }

func (n annotations) OtherRecord() { n.a.otherRecords++ }

// secretsOnly keeps a first look at a file from counting anything that the reading will count.
type secretsOnly struct{ capture.Annotations }

func (secretsOnly) Dropped(uint64) {}

func (secretsOnly) OtherRecord() {}
