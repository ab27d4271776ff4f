package health

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/mqttwarden/mqttwarden/rules/internal/counts"
	"github.com/mqttwarden/mqttwarden/rules/internal/delivery"
	"github.com/mqttwarden/mqttwarden/rules/internal/policy"
	"github.com/mqttwarden/mqttwarden/rules/internal/state"
)

// This file remembers what a client tried in its last refusals, so that a finding describes those that it counts.

// try is one that was refused. It holds short hashes, so a rare pair of names counts as one. 0 stands for none.
type try struct{ code, clientID, username, credentials uint16 }

func codeOf(t try) uint16        { return t.code }
func clientIDOf(t try) uint16    { return t.clientID }
func usernameOf(t try) uint16    { return t.username }
func credentialsOf(t try) uint16 { return t.credentials }

func shortHash(name string) uint16 { return max(1, uint16(xxh3.HashString(name))) }

// loginCodes are those of a CONNACK that may mean wrong credentials. A broker that is down or full says nothing of them.
var loginCodes = []uint8{0x04, 0x05, 0x80, 0x86, 0x87, 0x8A}

func newTry(connect *state.ConnectInfo, code uint8) try {
	t := try{code: uint16(code)}
	if connect.ClientID != "" {
		t.clientID = shortHash(connect.ClientID)
	}
	if connect.Flags.Username() {
		t.username = shortHash(connect.Username)
	}
	switch {
	case !slices.Contains(loginCodes, code):
	case connect.Flags.Password():
		t.credentials = max(1, uint16(connect.Credentials))
	default:
		t.credentials = t.username // Authentication Data may be new each time, as a nonce is
	}
	return t
}

// refusals is an episode of them.
type refusals struct {
	episode
	// total is how many lay within the window at the last of them.
	total uint32
	// last has the newest at its end.
	last [16]try
}

// count adds a refusal to an entry, and returns a copy of it if that earns the finding.
func count(e *counts.Entry[refusals], t *delivery.Tracker, code uint8, limit policy.Threshold) (fired *refusals) {
	r := &e.Value
	total, fires := r.add(t.Now.Wall, limit)
	copy(r.last[:], r.last[1:])
	r.total, r.last[len(r.last)-1] = uint32(total), newTry(&t.Connect, code)
	if e.Keep(t.Now.Wall, limit.Within, total-1); fires {
		return new(*r)
	}
	return nil
}

// recent returns the tries within the window, as far as they are held.
func (r *refusals) recent() []try { return r.last[max(0, len(r.last)-int(r.total)):] }

// distinct returns the values that a field has had in those.
func (r *refusals) distinct(field func(try) uint16) (values []uint16) {
	for _, t := range r.recent() {
		if value := field(t); value != 0 && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}

// looksLikeGuessing tells credentials that are mostly new from the stale ones of a few devices.
func (r *refusals) looksLikeGuessing() bool {
	return len(r.distinct(credentialsOf)) > max(1, len(r.recent())/2)
}

func (r *refusals) sameCredentials() bool {
	tries := r.recent()
	return len(tries) > 1 && !slices.ContainsFunc(tries, func(t try) bool { return t.credentials == 0 || t.credentials != tries[0].credentials })
}
