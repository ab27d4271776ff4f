package delivery

import (
	"slices"

	"github.com/mqttwarden/mqttwarden/decode"
	"github.com/mqttwarden/mqttwarden/rules/internal/catalog"
	"github.com/mqttwarden/mqttwarden/rules/internal/ledger"
	"github.com/mqttwarden/mqttwarden/rules/internal/packet"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// A late publish is a client's PUBLISH on a connection that has lost the session, or never got it. TCP may
// have held it back while the client reconnected.

// maxLatePublishes bounds those of one connection that are judged.
const maxLatePublishes = 128

// KeepUnfinished is for an open connection that loses the session. A late publish may be a copy of what it
// had not finished.
func (t *Tracker) KeepUnfinished() {
	l := t.Ledger.Find(packet.Client)
	if l == nil {
		return
	}
	left := slices.DeleteFunc(l.Unfinished(), func(e ledger.Entry) bool {
		return !e.Has(ledger.Unacked|ledger.AckLost) || l.History.ContentRepeats(&e)
	})
	for i := range left {
		left[i] = left[i].SeenFromOwnConn()
	}
	if len(left) > 0 {
		t.needWaiting().unfinished = left
	}
}

func (t *Tracker) judgeLatePublish(ev *packet.Event) {
	if ev.From != packet.Client || ev.Kind != decode.Publish || !ev.Content.Known() || t.needWaiting().latePublishes == maxLatePublishes {
		return
	}
	w := t.waiting
	w.latePublishes++
	i := slices.IndexFunc(w.unfinished, func(e ledger.Entry) bool { return e.Content == ev.Content && e.ID == ev.ID })
	if i < 0 {
		if i = slices.IndexFunc(w.unfinished, func(e ledger.Entry) bool { return e.Content == ev.Content }); i < 0 {
			t.rememberLatePublish(ev)
			return
		}
		t.reportCopy(nil, ev, &w.unfinished[i], catalog.Suspected)
	}
	w.unfinished = slices.Delete(w.unfinished, i, i+1)
}

// rememberLatePublish takes a first copy. Its sender has had no ack, so a re-send is due on the new
// connection, unless that came first.
func (t *Tracker) rememberLatePublish(ev *packet.Event) {
	if s := t.Session; !ev.Dup() && s != nil && s.Ledger != nil && t.Serial >= s.FirstSerial && s.User == t.UserHash() {
		s.Ledger.Log(packet.Client).AddFromOldConn(t.Budget(), ev)
	}
}

// NoteUnansweredSends is for a connection that closes with no CONNACK. The broker may have taken what
// it sent meanwhile.
func (t *Tracker) NoteUnansweredSends() {
	if t.Phase() == state.AwaitingConnack && t.waiting != nil {
		for i := range t.waiting.deferred {
			t.judgeLatePublish(&t.waiting.deferred[i])
		}
	}
}
