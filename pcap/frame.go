package pcap

import (
	"github.com/mqttwarden/mqttwarden/internal/capture"
	"github.com/mqttwarden/mqttwarden/internal/capture/dissect"
)

// frame is a captured frame, dissected as far as that needs no other frame.
type frame struct {
	// segment is whole only if content is TCP. Otherwise just at is set, and Data is all of a fragment's frame.
	segment
	// size counts the bytes that were captured, and cut those that the snap length took.
	size, cut int32
	link      capture.LinkType
	content   dissect.Content
}

// set dissects a frame, and borrows its data.
func (f *frame) set(d *dissect.Dissector, captured *capture.Frame, number uint64) {
	f.at, f.guessed = moment{captured.Time, number}, captured.Doubtful
	f.size, f.cut, f.link = int32(len(captured.Data)), int32(captured.Missing), captured.Link
	switch f.content = d.DissectAlone(captured, &f.Segment); f.content {
	case dissect.TCP:
	case dissect.Fragment:
		f.Data = captured.Data
	default:
		f.Data = nil
	}
}

// join dissects a fragment again, together with the earlier ones that d holds.
func (f *frame) join(d *dissect.Dissector) {
	f.content = d.Dissect(&capture.Frame{Data: f.Data, Missing: int(f.cut), Link: f.link, Time: f.at.time}, &f.Segment)
}
